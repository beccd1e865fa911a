//! Puts TLS in front of a plain server. It uses the broker's certificate, which is signed only by `KAFKA_CA`.

use std::path::Path;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_native_tls::{TlsAcceptor, native_tls};

use super::{RUNTIME, variable};

pub struct TlsFront {
    pub address: String,
    server: JoinHandle<()>,
}

impl TlsFront {
    pub fn of(server: &str) -> Self {
        let keys = std::fs::read(Path::new(&variable("KAFKA_CA")).with_file_name("broker.p12")).unwrap();
        let identity = native_tls::Identity::from_pkcs12(&keys, &variable("KAFKA_PASSWORD")).unwrap();
        let acceptor = TlsAcceptor::from(native_tls::TlsAcceptor::new(identity).unwrap());
        let (listener, server) = (RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), server.to_owned());
        let address = listener.local_addr().unwrap().to_string();
        let serve = async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(pass_on(acceptor.clone(), client, server.clone()));
            }
        };
        Self { address, server: RUNTIME.spawn(serve) }
    }
}

async fn pass_on(acceptor: TlsAcceptor, client: TcpStream, server: String) -> Option<(u64, u64)> {
    let mut client = acceptor.accept(client).await.ok()?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.ok()?).await.ok()
}

impl Drop for TlsFront {
    fn drop(&mut self) {
        self.server.abort();
    }
}
