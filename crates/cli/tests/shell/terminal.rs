//! The interactive shell, on a pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Signal, ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::{Running, Transcript, freshet};

/// The editor turns bracketed paste on when it is ready for keys.
const EDITING: &str = "\x1b[?2004h";
const CTRL_C: &str = "\x03";
const UP: &str = "\x1b[A";

struct Terminal {
    child: Running,
    keyboard: File,
    screen: Transcript,
}

impl Terminal {
    fn start(dir: &Path) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = rustix::fs::open(ptsname(&master, []).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&device, Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let mut command = freshet(dir, &[]);
        let end = || device.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end());
        command.env("TERM", "xterm").env("NO_COLOR", "1").env("FRESHET_HISTORY", "history");
        // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || Ok(setsid().and_then(|_| ioctl_tiocsctty(&device))?));
        }
        let child = Running(command.spawn().unwrap());
        let keyboard = File::from(master);
        let mut screen = Transcript::of(keyboard.try_clone().unwrap());
        screen.until(EDITING);
        Self { child, keyboard, screen }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Presses `keys`, and returns the screen up to the next prompt.
    fn enter(&mut self, keys: &str) -> String {
        self.press(keys);
        self.screen.until(EDITING)
    }
}

#[test]
fn a_session_outlives_errors_and_ctrl_c() {
    let dir = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::start(dir.path());
    terminal.enter("CREATE TOPIC i (n INT); CREATE TOPIC o (n INT);\r");
    let screen = terminal.enter(
        "CREATE STREAMING QUERY q AS DO BEGIN\rINSERT INTO o SELECT n * 111 FROM i;\rEND DO;\r",
    );
    assert!(screen.contains("CREATE STREAMING QUERY ("), "{screen}");
    assert!(terminal.enter("SELECT ];\r").contains("  |        ^\r\n"));
    terminal.enter(&format!("SELECT 'abandoned\r{CTRL_C}"));
    terminal.enter("INSERT INTO i VALUES (7);\r");

    terminal.press("SELECT * FROM o WITH (STREAMING = TRUE, READ_FROM = EARLIEST);\r");
    terminal.screen.until("777 |");
    assert!(terminal.enter(CTRL_C).contains("Interrupted."));
    assert!(terminal.enter("SELECT n + 1 FROM o;\r").contains("778 |"));
    terminal.press("\\q\r");
    assert_eq!(terminal.child.status(), Some(0));
}

#[test]
fn tab_completes_and_history_is_kept() {
    let dir = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::start(dir.path());
    terminal.enter("CREATE TOPIC `billing/fares` (Passengers INT);\r");
    terminal.enter("INSERT INTO bil\t VALUES (81);\r");
    assert!(
        terminal.enter("sele\t factori\t(4) + passe\t\rFROM `billing/f\t;\r").contains("105 |")
    );
    terminal.press("\x04");
    assert_eq!(terminal.child.status(), Some(0));

    let mut terminal = Terminal::start(dir.path());
    assert!(terminal.enter(&format!("{UP}\r")).contains("105 |"));
}

#[test]
fn sigterm_at_the_prompt_restores_the_terminal() {
    let dir = tempfile::tempdir().unwrap();
    let mut terminal = Terminal::start(dir.path());
    terminal.child.signal(Signal::TERM);
    assert_eq!(terminal.child.status(), Some(143));
    assert!(tcgetattr(&terminal.keyboard).unwrap().local_modes.contains(LocalModes::ECHO));
}
