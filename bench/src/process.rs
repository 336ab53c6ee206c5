//! What any server that the benchmark starts needs: a port, and an end.

use std::net::{SocketAddr, TcpListener};
use std::process::Child;

use anyhow::Result;

/// A process that is ended when this is dropped.
pub struct ChildGuard(pub Child);

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn free_addresses(count: usize) -> Result<Vec<SocketAddr>> {
    let held: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect();
    held.into_iter().map(|listener| Ok(listener?.local_addr()?)).collect()
}
