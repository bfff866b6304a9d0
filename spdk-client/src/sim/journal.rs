//! The record of which requests ran.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

const REMEMBERED_CALLS: usize = 65_536;
/// A method name is the client's choice, and can be as long as a request.
const REMEMBERED_NAME_BYTES: usize = 256;

pub struct Journal {
    methods: VecDeque<String>,
    file: Option<File>,
}

impl Journal {
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let append = |path| File::options().create(true).append(true).open(path);
        Ok(Self { methods: VecDeque::new(), file: path.map(append).transpose()? })
    }

    pub fn record(&mut self, method: &str, request: &str) -> io::Result<()> {
        if let Some(file) = &mut self.file {
            // One unbuffered write, so the line outlives a SIGKILL during the handler.
            let line = json!({"method": method, "request": request}).to_string() + "\n";
            file.write_all(line.as_bytes())?;
        }
        if self.methods.len() == REMEMBERED_CALLS {
            self.methods.pop_front();
        }
        let name = &method[..method.floor_char_boundary(REMEMBERED_NAME_BYTES)];
        self.methods.push_back(name.to_owned());
        Ok(())
    }

    pub fn methods(&self) -> Vec<String> {
        self.methods.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_oldest_calls() {
        let mut journal = Journal::open(None).unwrap();
        for call in 0..REMEMBERED_CALLS + 2 {
            journal.record(&call.to_string(), "").unwrap();
        }
        let methods = journal.methods();
        assert_eq!((methods.len(), methods[0].as_str()), (65_536, "2"));
    }
}
