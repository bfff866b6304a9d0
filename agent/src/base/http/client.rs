//! Requests to an agent, for the command line.

use std::sync::Arc;

use anyhow::{Context, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::header::{HOST, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::base::settings::Parse;

/// An `http` or `https` address.
#[derive(Debug, Clone)]
pub struct Url(Uri);

impl Parse for Url {
    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let uri = if text.contains("://") {
            text.parse::<Uri>()
        } else {
            format!("http://{text}").parse()
        };
        match uri {
            Ok(uri)
                if matches!(uri.scheme_str(), Some("http" | "https")) && !text.contains('@') =>
            {
                Ok(Self(uri))
            }
            _ => Err("expected a URL such as http://127.0.0.1:4422, without credentials".into()),
        }
    }
}

impl Url {
    /// The address of a port of this machine's agent, which listens on `listen`.
    pub fn local(scheme: &str, mut listen: std::net::SocketAddr) -> Self {
        if listen.ip().is_unspecified() {
            listen.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        Self::parse(&format!("{scheme}://{listen}")).expect("a socket address makes a URL")
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    pub fn path(&self) -> &str {
        self.0.path()
    }

    pub fn port(&self) -> u16 {
        self.0.port_u16().unwrap_or(if self.is_https() { 443 } else { 80 })
    }

    fn host(&self) -> &str {
        self.0.host().unwrap_or_default().trim_matches(['[', ']'])
    }
}

impl std::fmt::Display for Url {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// An open connection, on which nothing has been sent yet.
pub struct Connection {
    url: Url,
    stream: Box<dyn Stream>,
}

impl Connection {
    pub async fn open(url: &Url, tls: Option<Arc<ClientConfig>>) -> anyhow::Result<Self> {
        let stream = TcpStream::connect((url.host(), url.port()))
            .await
            .with_context(|| format!("cannot connect to {url}"))?;
        let stream: Box<dyn Stream> = match (url.is_https(), tls) {
            (false, _) => Box::new(stream),
            (true, None) => bail!("{url} needs TLS, which this command does not speak"),
            (true, Some(tls)) => {
                let name = ServerName::try_from(url.host().to_owned())?;
                let handshake = TlsConnector::from(tls).connect(name, stream);
                Box::new(handshake.await.with_context(|| format!("no TLS connection to {url}"))?)
            }
        };
        Ok(Self { url: url.clone(), stream })
    }

    pub async fn send(self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        self.keep().await?.send(request, usize::MAX).await
    }

    pub async fn keep(self) -> anyhow::Result<KeptConnection> {
        let host = self.url.0.authority().map_or("", |authority| authority.as_str()).parse()?;
        let (sender, connection) = http1::handshake(TokioIo::new(self.stream)).await?;
        tokio::spawn(connection);
        Ok(KeptConnection { host, sender })
    }
}

/// A connection for one request after another.
pub struct KeptConnection {
    host: HeaderValue,
    sender: http1::SendRequest<Full<Bytes>>,
}

impl KeptConnection {
    /// Whether it can take another request, as far as we have heard.
    pub async fn is_open(&mut self) -> bool {
        // Lets its task see a close that has arrived.
        tokio::task::yield_now().await;
        self.sender.ready().await.is_ok()
    }

    pub async fn send(
        &mut self,
        mut request: Request<Bytes>,
        max_reply_bytes: usize,
    ) -> anyhow::Result<Response<Bytes>> {
        request.headers_mut().insert(HOST, self.host.clone());
        let (head, body) = self.sender.send_request(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, max_reply_bytes).collect().await;
        Ok(Response::from_parts(head, body.map_err(anyhow::Error::from_boxed)?.to_bytes()))
    }
}
