//! The producer's wire format, with plain stand-ins for the types that it fills.

#[path = "../../src/producer/blocks.rs"]
pub mod blocks;
#[path = "../../src/producer/wire/mod.rs"]
pub mod wire;

pub struct Broker {
    pub id: i32,
    pub host: String,
    pub port: u16,
    pub rack: Option<String>,
}

pub struct PartitionInfo;

impl PartitionInfo {
    fn new(_leader: i32, _replicas: Vec<i32>, _in_sync: Vec<i32>) -> Self {
        Self
    }
}

#[derive(Clone, Copy)]
pub enum Compression {
    None,
}

pub mod identity {
    pub struct Stamp {
        pub id: i64,
        pub epoch: i16,
        pub sequence: i32,
    }
}
