//! A TCP relay in front of a gateway, which shows what clients send and can withhold the answers.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Default)]
pub struct Traffic {
    pub connections: usize,
    /// Lossy text in lower case, to search for headers in.
    pub requests: String,
    pub answers: String,
}

pub struct Relay {
    pub url: String,
    traffic: Arc<Mutex<Traffic>>,
}

impl Relay {
    pub fn passing(gateway_url: &str) -> Self {
        Self::start(gateway_url, true)
    }

    /// Clients hear nothing until the gateway's connection ends, and theirs with it.
    pub fn withholding(gateway_url: &str) -> Self {
        Self::start(gateway_url, false)
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic.lock().unwrap().clone()
    }

    fn start(gateway_url: &str, pass_answers: bool) -> Self {
        let gateway = gateway_url.strip_prefix("http://").unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            traffic: Arc::default(),
        };
        let traffic = relay.traffic.clone();
        thread::spawn(move || {
            // Once the test is over, the gateway's port may be another test's.
            for client in listener.incoming().flatten() {
                if Arc::strong_count(&traffic) == 1 {
                    return;
                }
                traffic.lock().unwrap().connections += 1;
                if let Ok(server) = TcpStream::connect(&gateway) {
                    let (up, down) = (traffic.clone(), traffic.clone());
                    copy(&client, &server, true, move |text| {
                        up.lock().unwrap().requests += text
                    });
                    copy(&server, &client, pass_answers, move |text| {
                        down.lock().unwrap().answers += text;
                    });
                }
            }
        });
        relay
    }
}

fn copy(from: &TcpStream, to: &TcpStream, pass: bool, note: impl Fn(&str) + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || -> io::Result<()> {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            note(&String::from_utf8_lossy(&buffer[..length]).to_ascii_lowercase());
            if pass {
                to.write_all(&buffer[..length])?;
            }
        }
        to.shutdown(Shutdown::Write)
    });
}
