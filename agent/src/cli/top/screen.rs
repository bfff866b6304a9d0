//! The terminal, for as long as `top` has it.

use std::io::{self, IsTerminal, Read, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::style::Print;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use tokio::sync::oneshot;

use super::view::Window;

/// In raw mode Ctrl-C and Ctrl-\ are keys, and no signals.
const QUIT_KEYS: [u8; 4] = [b'q', b'Q', 0x03, 0x1c];
/// For a terminal that does not know its size, such as a serial line.
const USUAL_WINDOW: Window = Window { width: 80, height: 24 };

/// Dropping it gives the terminal back as it was.
pub struct Screen(());

impl Screen {
    pub fn enter() -> io::Result<Self> {
        // Before the message is printed, or it would vanish with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        let screen = Self(());
        // Where no key can be read, Ctrl-C has to stay a signal.
        if io::stdin().is_terminal() {
            terminal::enable_raw_mode()?;
        }
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(screen)
    }

    pub fn window(&self) -> Window {
        let size = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        size.map_or(USUAL_WINDOW, |it| Window { width: it.columns.into(), height: it.rows.into() })
    }

    /// Writes all of the window at once, so that it does not flicker.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let mut frame = Vec::new();
        for row in 0..self.window().height {
            let line = lines.get(row).map_or("", String::as_str);
            queue!(frame, MoveTo(0, row as u16), Clear(ClearType::CurrentLine), Print(line))?;
        }
        let mut output = io::stdout().lock();
        output.write_all(&frame).and_then(|()| output.flush())
    }

    /// Ends on a key that means quit, or when the terminal is gone.
    pub async fn quit_key(&self) {
        if !io::stdin().is_terminal() {
            return std::future::pending().await;
        }
        let (pressed, was_pressed) = oneshot::channel();
        std::thread::spawn(move || {
            io::stdin().lock().bytes().map_while(Result::ok).find(|key| QUIT_KEYS.contains(key));
            pressed.send(())
        });
        _ = was_pressed.await;
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Leaving a second time would move the cursor back over the panic's message.
        if !std::thread::panicking() {
            restore();
        }
    }
}

fn restore() {
    // Either fails only if the terminal is gone.
    _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
    _ = terminal::disable_raw_mode();
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::process::Command;

    use nix::pty::openpty;
    use nix::sys::termios::tcgetattr;

    use super::*;

    #[test]
    fn a_panic_gives_the_terminal_back_before_its_message() {
        const IS_CHILD: &str = "PANIC_ON_THE_SCREEN";
        if std::env::var_os(IS_CHILD).is_some() {
            let _screen = Screen::enter().unwrap();
            assert!(!terminal::is_raw_mode_enabled().unwrap(), "the planned panic");
            return;
        }
        let pty = openpty(None, None).unwrap();
        let (before, end) = (tcgetattr(&pty.slave).unwrap(), || pty.slave.try_clone().unwrap());
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "a_panic_gives_the_terminal_back"]).env(IS_CHILD, "1");
        child.env("RUST_BACKTRACE", "0").stdin(end()).stdout(end()).stderr(end());
        assert!(!child.status().unwrap().success());
        assert_eq!(tcgetattr(&pty.slave).unwrap(), before);

        let (mut output, mut terminal) = (String::new(), File::from(pty.master));
        while !output.contains("the planned panic") {
            let mut piece = [0; 4096];
            let length = terminal.read(&mut piece).unwrap();
            output += &String::from_utf8_lossy(&piece[..length]);
        }
        let (earlier, _) = output.split_once("panicked").unwrap();
        assert!(earlier.contains("\u{1b}[?25h\u{1b}[?1049l"), "{output:?}");
    }
}
