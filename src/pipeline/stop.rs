//! SIGTERM and SIGINT, for code that is not asynchronous.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_signal() -> anyhow::Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_io().build()?;
        let (mut terminate, mut interrupt) = {
            let _inside = runtime.enter();
            let terminate = signal(SignalKind::terminate())?;
            (terminate, signal(SignalKind::interrupt())?)
        };
        let stop = Self(Arc::default());
        let flag = stop.0.clone();
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                flag.store(true, Relaxed);
                // A second Ctrl-C ends the wait. Nothing is lost: every step is a transaction.
                interrupt.recv().await;
                std::process::exit(130)
            })
        });
        Ok(stop)
    }

    pub fn is_asked(&self) -> bool {
        self.0.load(Relaxed)
    }
}
