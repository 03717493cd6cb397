//! Stands before a broker and loses a reply on cue, which the broker itself cannot be made to do.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

const PRODUCE: [u8; 2] = [0, 0];

/// Its threads end with the test process.
pub struct Proxy {
    armed: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(listen: &str, broker: String) -> Self {
        let listener = TcpListener::bind(listen).unwrap();
        let proxy = Self {
            armed: Arc::default(),
        };
        let armed = proxy.armed.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, armed) = (broker.clone(), armed.clone());
                thread::spawn(move || relay(client, &broker, &armed));
            }
        });
        proxy
    }

    /// The next produce request is carried out, and its connection is then cut.
    pub fn lose_next_reply(&self) {
        self.armed.store(true, SeqCst);
    }

    pub fn has_struck(&self) -> bool {
        !self.armed.load(SeqCst)
    }
}

/// A broker takes one request at a time, so this does too.
fn relay(mut client: TcpStream, broker: &str, armed: &AtomicBool) -> io::Result<()> {
    let mut broker = TcpStream::connect(broker)?;
    loop {
        let request = read_frame(&mut client)?;
        broker.write_all(&request)?;
        let reply = read_frame(&mut broker)?;
        if request[4..6] == PRODUCE && armed.swap(false, SeqCst) {
            return client.shutdown(Shutdown::Both);
        }
        client.write_all(&reply)?;
    }
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let mut frame = size.to_vec();
    frame.resize(4 + u32::from_be_bytes(size) as usize, 0);
    stream.read_exact(&mut frame[4..])?;
    Ok(frame)
}
