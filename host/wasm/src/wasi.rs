//! The subset of WASI that a guest gets: clocks, random numbers, and standard output and error that go to the log.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tidemill_core::declaration::Fault;
use tokio::io::AsyncWrite;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{DynPollable, OutputStream, Pollable, StreamResult};
use wasmtime_wasi::{WasiCtx, WasiView};

use crate::log::{GuestLog, LINE_BYTES_MAX};

const WRITE_BYTES_MAX: usize = 64 << 10;

pub fn context(log: &Arc<GuestLog>) -> WasiCtx {
    let log_stream = || LogStream { log: log.clone(), line: Arc::default() };
    let mut builder = WasiCtx::builder();
    builder.stdout(log_stream()).stderr(log_stream()).max_random_size(1 << 20);
    builder.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).build()
}

pub fn link(linker: &mut Linker<impl WasiView + 'static>) -> wasmtime::Result<()> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    wasmtime_wasi::p2::add_to_linker_sync(linker)?;
    // Forbid sleeping, since the time limit cannot interrupt a guest that waits inside the host.
    let mut clock = linker.allow_shadowing(true).instance("wasi:clocks/monotonic-clock@0.2.12")?;
    clock.func_wrap("now", |_, ()| Ok((START.elapsed().as_nanos() as u64,)))?;
    clock.func_wrap("resolution", |_, ()| Ok((1_u64,)))?;
    for name in ["subscribe-instant", "subscribe-duration"] {
        clock.func_wrap(name, |_, _: (u64,)| -> wasmtime::Result<(Resource<DynPollable>,)> {
            Err(Fault("it tried to sleep, which an operator may not do; set a timer instead".into()).into())
        })?;
    }
    Ok(())
}

#[derive(Clone)]
struct LogStream {
    log: Arc<GuestLog>,
    /// What has been printed since the last line break.
    line: Arc<Mutex<Vec<u8>>>,
}

impl LogStream {
    fn print(&self, bytes: &[u8]) {
        let mut line = self.line.lock();
        // A guest can ignore the size that `check_write` returned, so enforce it here.
        for piece in bytes[..bytes.len().min(WRITE_BYTES_MAX)].split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if piece.ends_with(b"\n") || line.len() > LINE_BYTES_MAX {
                self.log.write(tracing::Level::INFO, line.trim_ascii_end());
                line.clear();
            }
        }
    }
}

impl IsTerminal for LogStream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for LogStream {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for LogStream {
    async fn ready(&mut self) {}
}

impl OutputStream for LogStream {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.print(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(WRITE_BYTES_MAX)
    }
}

impl AsyncWrite for LogStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<std::io::Result<usize>> {
        self.print(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
