//! Finds where a JSON value ends in a stream, and judges it as SPDK's parser would.
//!
//! Tests hold the client's request check against this scanner, so the two share no code.

const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub enum Scan {
    /// `length` includes the whitespace on both sides. Each member name, scalar and bracket is
    /// one of the `values`.
    Complete {
        length: usize,
        values: usize,
    },
    Incomplete,
    Invalid,
}

/// Keeps its place between calls, at the last whole token.
#[derive(Default)]
pub struct Scanner {
    position: usize,
    values: usize,
    /// The closing bracket of each open container.
    closers: Vec<u8>,
    expect: Expect,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum Expect {
    #[default]
    Value,
    ValueOrClose,
    Name,
    NameOrClose,
    Colon,
    CommaOrClose,
}

/// The length of a token, or the verdict that ends the scan.
type Token = Result<usize, Scan>;

impl Scanner {
    /// After `Incomplete`, pass the same bytes and more. After `Complete`, pass those that follow.
    pub fn scan(&mut self, input: &[u8]) -> Scan {
        loop {
            self.position += count_while(&input[self.position..], is_whitespace);
            if self.expect == Expect::CommaOrClose && self.closers.is_empty() {
                let done = std::mem::take(self);
                return Scan::Complete { length: done.position, values: done.values };
            }
            match self.token(&input[self.position..]) {
                Ok(length) => self.position += length,
                Err(verdict) => return verdict,
            }
        }
    }

    fn token(&mut self, input: &[u8]) -> Token {
        use Expect::{Colon, CommaOrClose, Name, NameOrClose, Value, ValueOrClose};

        let first = byte_at(input, 0)?;
        let closer = self.closers.last().copied();
        let (length, next) = match (self.expect, first) {
            (Value | ValueOrClose, b'{') => (self.open(b'}')?, NameOrClose),
            (Value | ValueOrClose, b'[') => (self.open(b']')?, ValueOrClose),
            (ValueOrClose | NameOrClose | CommaOrClose, _) if closer == Some(first) => {
                self.closers.pop();
                (1, CommaOrClose)
            }
            (Value | ValueOrClose, _) => (scalar(input)?, CommaOrClose),
            (Name | NameOrClose, b'"') => (string(input)?, Colon),
            (Colon, b':') => (1, Value),
            (CommaOrClose, b',') if closer == Some(b'}') => (1, Name),
            (CommaOrClose, b',') => (1, Value),
            _ => return Err(Scan::Invalid),
        };
        self.values += usize::from(!matches!(first, b':' | b','));
        self.expect = next;
        Ok(length)
    }

    fn open(&mut self, closer: u8) -> Token {
        require(self.closers.len() < MAX_DEPTH)?;
        self.closers.push(closer);
        Ok(1)
    }
}

fn scalar(input: &[u8]) -> Token {
    match byte_at(input, 0)? {
        b'"' => string(input),
        b'-' | b'0'..=b'9' => number(input),
        b't' => literal(input, b"true"),
        b'f' => literal(input, b"false"),
        b'n' => literal(input, b"null"),
        _ => Err(Scan::Invalid),
    }
}

/// SPDK waits for a literal's full length before it compares, so `[n]` hangs and does not fail.
fn literal(input: &[u8], word: &[u8]) -> Token {
    let found = input.get(..word.len()).ok_or(Scan::Incomplete)?;
    require(found == word)?;
    Ok(word.len())
}

fn number(input: &[u8]) -> Token {
    let digits_from = |start: usize| {
        require(byte_at(input, start)?.is_ascii_digit())?;
        Ok(start + count_while(&input[start..], |byte| byte.is_ascii_digit()))
    };
    let mut end = usize::from(input.starts_with(b"-"));
    end = match byte_at(input, end)? {
        b'0' => end + 1,
        _ => digits_from(end)?,
    };
    // Only the next byte tells that a number is over. No request is a bare number, so it does
    // not matter that SPDK would not wait for that byte.
    if byte_at(input, end)? == b'.' {
        end = digits_from(end + 1)?;
    }
    if matches!(byte_at(input, end)?, b'e' | b'E') {
        let signed = matches!(byte_at(input, end + 1)?, b'+' | b'-');
        end = digits_from(end + 1 + usize::from(signed))?;
    }
    byte_at(input, end).map(|_| end)
}

fn string(input: &[u8]) -> Token {
    let mut end = 1;
    loop {
        end += match byte_at(input, end)? {
            b'"' => return Ok(end + 1),
            b'\\' => escape(&input[end..])?,
            0x00..=0x1f => return Err(Scan::Invalid),
            0x20..=0x7f => 1,
            0x80.. => multibyte_character(&input[end..])?,
        };
    }
}

fn escape(input: &[u8]) -> Token {
    if br#""\/bfnrt"#.contains(&byte_at(input, 1)?) {
        return Ok(2);
    }
    match utf16_unit(input)? {
        0xd800..=0xdbff => {
            require((0xdc00..=0xdfff).contains(&utf16_unit(&input[6..])?))?;
            Ok(12)
        }
        0xdc00..=0xdfff => Err(Scan::Invalid),
        _ => Ok(6),
    }
}

/// The value of a leading `\uXXXX`.
fn utf16_unit(input: &[u8]) -> Result<u32, Scan> {
    require(byte_at(input, 0)? == b'\\' && byte_at(input, 1)? == b'u')?;
    (2..6).try_fold(0, |unit, index| {
        let digit = char::from(byte_at(input, index)?).to_digit(16);
        Ok(unit * 16 + digit.ok_or(Scan::Invalid)?)
    })
}

fn multibyte_character(input: &[u8]) -> Token {
    let length = byte_at(input, 0)?.leading_ones() as usize;
    match str::from_utf8(input.get(..length).unwrap_or(input)) {
        Ok(_) => Ok(length),
        Err(error) if error.error_len().is_none() => Err(Scan::Incomplete),
        Err(_) => Err(Scan::Invalid),
    }
}

fn byte_at(input: &[u8], index: usize) -> Result<u8, Scan> {
    input.get(index).copied().ok_or(Scan::Incomplete)
}

fn require(valid: bool) -> Result<(), Scan> {
    if valid { Ok(()) } else { Err(Scan::Invalid) }
}

fn count_while(input: &[u8], wanted: impl Fn(u8) -> bool) -> usize {
    input.iter().take_while(|&&byte| wanted(byte)).count()
}

fn is_whitespace(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLE: &str = r#" {"a":[-12.5e+3,0,true,false,null,{}],"é\u00e9\ud83d\ude00\n":"😀"}"#;

    #[test]
    fn resumes_after_any_byte() {
        let mut scanner = Scanner::default();
        let (input, length) = (SAMPLE.as_bytes(), SAMPLE.len());
        for end in 0..length {
            assert_eq!(scanner.scan(&input[..end]), Scan::Incomplete, "at {end}");
        }
        assert_eq!(scanner.scan(input), Scan::Complete { length, values: 14 });
    }

    #[test]
    fn rejects_what_spdk_rejects() {
        let cases: &[&[u8]] = &[
            b"[1,]",
            b"{\"a\":1,}",
            b"{1:1}",
            b"[}",
            b"[01]",
            b"[1.]",
            b"[nulL]",
            b"\xef\xbb\xbf{}",
            b"\x0c{}",
            b"[\"\xff\"]",
            b"[\"\xc0\xaf\"]",
            b"[\"\xed\xa0\x80\"]",
            b"[\"\n\"]",
            br#"["\udc00"]"#,
            br#"["\ud800\u0041"]"#,
            br#"["\x"]"#,
        ];
        for case in cases {
            let verdict = Scanner::default().scan(case);
            assert_eq!(verdict, Scan::Invalid, "{}", case.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4096,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_serde_json_on_damaged_input(
            index in 2..SAMPLE.len(),
            byte in prop_oneof![any::<u8>(), select(SAMPLE.as_bytes())],
        ) {
            let mut input = SAMPLE.as_bytes().to_vec();
            input[index] = byte;
            let whole = matches!(
                Scanner::default().scan(&input),
                Scan::Complete { length, .. } if length == input.len()
            );
            match serde_json::from_slice::<serde_json::Value>(&input) {
                // Too large for a float, yet good JSON.
                Err(error) if error.to_string().starts_with("number out of range") => {}
                parsed => prop_assert_eq!(whole, parsed.is_ok()),
            }
        }
    }
}
