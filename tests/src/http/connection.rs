//! Connections, plain or TLS.

use std::fs;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection};

use super::{Request, Response};
use crate::PATIENCE;

/// How a request can end without a response. Silence is not among them: it fails the test.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The port is closed.
    Refused,
    /// The connection ended before any byte of a response.
    Dropped,
    /// The connection ended in the middle of a response.
    Truncated,
    /// One side rejected the other's TLS.
    Tls(rustls::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        if let Some(tls) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
            return Self::Tls(tls.clone());
        }
        match error.kind() {
            ErrorKind::ConnectionRefused => Self::Refused,
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe | ErrorKind::UnexpectedEof => {
                Self::Dropped
            }
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                panic!("the server is silent for {PATIENCE:?}")
            }
            _ => panic!("unexpected network error: {error}"),
        }
    }
}

/// A server, and how to talk to it.
#[derive(Debug, Clone)]
pub struct Endpoint {
    address: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
}

impl Endpoint {
    /// Plain HTTP at `address`.
    pub fn at(address: impl Into<SocketAddr>) -> Self {
        Self { address: address.into(), tls: None }
    }

    /// Plain HTTP on a port of 127.0.0.1.
    pub fn local(port: u16) -> Self {
        Self::at((Ipv4Addr::LOCALHOST, port))
    }

    /// The same server over TLS. The endpoint's connections share a session cache.
    pub fn with_tls(self, config: ClientConfig) -> Self {
        Self { tls: Some(Arc::new(config)), ..self }
    }

    /// Whether the port takes connections.
    pub fn is_open(&self) -> bool {
        TcpStream::connect(self.address).is_ok()
    }

    /// Connects, and completes the TLS handshake if there is one.
    pub fn connect(&self) -> Result<Connection, Failure> {
        let mut tcp = TcpStream::connect_timeout(&self.address, PATIENCE)?;
        tcp.set_nodelay(true)?;
        tcp.set_read_timeout(Some(PATIENCE))?;
        tcp.set_write_timeout(Some(PATIENCE))?;
        let mut tls = self.tls.clone().map(|config| {
            ClientConnection::new(config, self.address.ip().into()).expect("start a TLS client")
        });
        if let Some(tls) = &mut tls {
            tls.complete_io(&mut tcp)?;
        }
        Ok(Connection { stream: BufReader::new(Stream { tcp, tls }) })
    }

    /// Sends `request` on a new connection, and leaves the response for later.
    #[track_caller]
    pub fn begin(&self, request: &Request) -> Connection {
        let mut connection = self.connect().expect("connect");
        connection.write_request(request);
        connection
    }

    /// Sends `request` on a new connection, and waits for the response.
    pub fn send(&self, request: &Request) -> Result<Response, Failure> {
        self.connect()?.send(request)
    }

    /// GETs `path`, which must give some response.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send(&Request::get(path)).expect("a response")
    }
}

/// An open connection. Dropping it hangs up.
#[derive(Debug)]
pub struct Connection {
    stream: BufReader<Stream>,
}

impl Connection {
    /// Writes any bytes. An error is left for the next read, since a server may answer early.
    pub fn write(&mut self, bytes: &[u8]) {
        let _ = self.stream.get_mut().write_all(bytes);
    }

    fn write_request(&mut self, request: &Request) {
        self.write(&[request.head().as_slice(), request.body()].concat());
    }

    /// Sends `request`, and waits for the response.
    pub fn send(&mut self, request: &Request) -> Result<Response, Failure> {
        self.write_request(request);
        if request.method == "HEAD" { self.receive_head() } else { self.receive() }
    }

    /// Waits for a response. One that can have a body must state its length.
    pub fn receive(&mut self) -> Result<Response, Failure> {
        let mut response = self.receive_head()?;
        assert_eq!(response.header("Transfer-Encoding"), None, "{response:?}");
        if !matches!(response.status, 100 | 204) {
            let length = response.header("Content-Length").and_then(|length| length.parse().ok());
            let mut body = vec![0; length.unwrap_or_else(|| panic!("no length: {response:?}"))];
            self.stream.read_exact(&mut body).map_err(truncated)?;
            response.body = String::from_utf8(body).expect("the body is UTF-8");
        }
        Ok(response)
    }

    /// Like [`send`](Self::send) for a benchmark: the body goes into `body` unchecked.
    pub fn send_into(&mut self, request: &Request, body: &mut Vec<u8>) -> Result<u16, Failure> {
        self.write_request(request);
        let head = self.receive_head()?;
        let length = head.header("Content-Length").and_then(|length| length.parse().ok());
        body.resize(length.expect("a length"), 0);
        self.stream.read_exact(body).map_err(truncated)?;
        Ok(head.status)
    }

    fn receive_head(&mut self) -> Result<Response, Failure> {
        match self.stream.fill_buf()?.first() {
            Some(b'H') => {}
            // Nothing, or a TLS alert in answer to plain text.
            _ => return Err(Failure::Dropped),
        }
        let status_line = self.read_line()?;
        let status = status_line.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.unwrap_or_else(|| panic!("no status in {status_line:?}"));
        let mut headers = Vec::new();
        while let Some((name, value)) = self.read_line()?.split_once(':') {
            headers.push((name.to_owned(), value.trim().to_owned()));
        }
        Ok(Response { status, headers, body: String::new() })
    }

    fn read_line(&mut self) -> Result<String, Failure> {
        let mut line = String::new();
        self.stream.read_line(&mut line).map_err(truncated)?;
        if line.ends_with("\r\n") { Ok(line) } else { Err(Failure::Truncated) }
    }

    /// The state of the TLS session.
    pub fn tls(&self) -> &ClientConnection {
        self.stream.get_ref().tls.as_ref().expect("the connection uses TLS")
    }

    /// Whether the server has closed its end. It asks the kernel, so as to read nothing.
    pub fn is_closed_by_server(&self) -> bool {
        const ESTABLISHED: &str = "01";
        let address = self.stream.get_ref().tcp.local_addr().expect("a local address");
        let our_port = format!(":{:04X}", address.port());
        let sockets = fs::read_to_string("/proc/thread-self/net/tcp").expect("list TCP sockets");
        !sockets.lines().any(|socket| {
            let fields: Vec<_> = socket.split_whitespace().collect();
            matches!(fields[..], [_, _, peer, ESTABLISHED, ..] if peer.ends_with(&our_port))
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // Closing is not enough: another test's child has the descriptor between fork and exec.
        let _ = self.stream.get_ref().tcp.shutdown(Shutdown::Both);
    }
}

fn truncated(error: io::Error) -> Failure {
    match error.into() {
        Failure::Dropped => Failure::Truncated,
        other => other,
    }
}

#[derive(Debug)]
struct Stream {
    tcp: TcpStream,
    tls: Option<ClientConnection>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.tcp).read(buffer),
            None => self.tcp.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.tcp).write(bytes),
            None => self.tcp.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
