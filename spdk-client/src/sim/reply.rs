//! Results and errors, spelled as SPDK spells them.

use std::borrow::Cow;
use std::io::{self, Write};

use nix::errno::Errno;
use serde::Serialize;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};

/// SPDK's send buffer stops growing here, and what does not fit is dropped.
pub const MAX_REPLY_BYTES: usize = 32 << 20;

/// Compact JSON in pure ASCII.
pub type Json = Vec<u8>;

/// How a call ends.
pub type Answer = Result<Json, Error>;

/// The `error` member of a reply.
#[derive(Debug, Clone, Serialize)]
pub struct Error {
    code: i32,
    message: Cow<'static, str>,
}

impl Error {
    pub const INVALID_REQUEST: Self = Self::fixed(-32600, "Invalid request");
    pub const METHOD_NOT_FOUND: Self = Self::fixed(-32601, "Method not found");
    pub const INVALID_PARAMS: Self = Self::fixed(-32602, "Invalid parameters");

    pub const fn fixed(code: i32, message: &'static str) -> Self {
        Self { code, message: Cow::Borrowed(message) }
    }

    pub fn invalid_params(message: impl Into<Cow<'static, str>>) -> Self {
        Self::INVALID_PARAMS.saying(message)
    }

    pub fn internal(message: impl Into<Cow<'static, str>>) -> Self {
        Self::fixed(-32603, "").saying(message)
    }

    /// The same code with another message.
    pub fn saying(self, message: impl Into<Cow<'static, str>>) -> Self {
        Self { message: message.into(), ..self }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self::fixed(-(errno as i32), errno.desc())
    }
}

pub fn encode(value: impl Serialize) -> Answer {
    let mut json = Json::new();
    value
        .serialize(&mut Serializer::with_formatter(&mut json, Ascii))
        .map_err(|error| Error::internal(error.to_string()))?;
    Ok(json)
}

/// Escapes all but printable ASCII, in upper-case hex.
struct Ascii;

impl Formatter for Ascii {
    fn write_string_fragment<W>(&mut self, out: &mut W, text: &str) -> io::Result<()>
    where
        W: Write + ?Sized,
    {
        const DELETE: u8 = 0x7f;
        if text.bytes().all(|byte| byte < DELETE) {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte < DELETE => out.write_all(&[byte]),
            _ => write!(out, "\\u{unit:04X}"),
        })
    }

    fn write_char_escape<W>(&mut self, out: &mut W, escape: CharEscape) -> io::Result<()>
    where
        W: Write + ?Sized,
    {
        match escape {
            CharEscape::AsciiControl(byte) => write!(out, "\\u{byte:04X}"),
            short => CompactFormatter.write_char_escape(out, short),
        }
    }
}
