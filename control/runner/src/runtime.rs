//! The async runtime of the control plane: the platform, the link and the API client.
//! No proxied traffic runs on it.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};

use crate::error::EXIT_INCONCLUSIVE;

pub fn runtime() -> &'static Runtime {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    RUNTIME.get_or_init(|| {
        let workers = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, 8);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(workers).thread_name("platform").enable_all();
        builder.build().unwrap_or_else(|error| {
            eprintln!("error: cannot start the platform's threads: {error}");
            std::process::exit(EXIT_INCONCLUSIVE.into())
        })
    })
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(future)
}
