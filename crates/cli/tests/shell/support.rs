//! Starting the binary and reading what it writes.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// Turns a hang into a failure. No test depends on how long anything takes.
const PATIENCE: Duration = Duration::from_secs(120);

/// The binary, in `dir`, and so on the database `dir/freshet-data`.
pub fn freshet(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
    command.current_dir(dir).args(args).env_remove("FRESHET_LOG");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// The stdout of a run that must have succeeded.
    #[track_caller]
    pub fn rows(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }
}

/// Runs the binary to its end, with `input` on its stdin.
pub fn run_in(dir: &Path, args: &[&str], input: impl AsRef<[u8]>) -> Run {
    let mut process = Process::start(dir, args);
    process.send(input);
    process.finish()
}

/// Runs the binary on a new database.
pub fn run(args: &[&str]) -> Run {
    run_in(tempfile::tempdir().unwrap().path(), args, "")
}

/// The output of a process, as it arrives.
pub struct Transcript {
    chunks: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Transcript {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let (sender, chunks) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = stream.read(&mut buffer)
                && sender.send(buffer[..length].to_vec()).is_ok()
            {}
        });
        Self { chunks, unread: Vec::new() }
    }

    /// Waits for `text`, and returns what has come since the last call, up to the end of it.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(text.len()).position(|w| w == text.as_bytes()) {
                return String::from_utf8(self.unread.drain(..at + text.len()).collect()).unwrap();
            }
            assert!(self.read(), "no {text:?} in {:?}", String::from_utf8_lossy(&self.unread));
        }
    }

    /// Waits for the end, and returns what has come since the last call.
    pub fn rest(&mut self) -> String {
        while self.read() {}
        String::from_utf8(std::mem::take(&mut self.unread)).unwrap()
    }

    #[track_caller]
    fn read(&mut self) -> bool {
        match self.chunks.recv_timeout(PATIENCE) {
            Ok(chunk) => self.unread.extend(chunk),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {
                panic!("stuck after {:?}", String::from_utf8_lossy(&self.unread))
            }
        }
        true
    }
}

/// A child that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The binary, running with pipes on all sides.
pub struct Process {
    pub child: Running,
    pub stdout: Transcript,
    pub stderr: Transcript,
}

impl Process {
    pub fn start(dir: &Path, args: &[&str]) -> Self {
        let mut child = freshet(dir, args).spawn().unwrap();
        let stdout = Transcript::of(child.stdout.take().unwrap());
        let stderr = Transcript::of(child.stderr.take().unwrap());
        Self { child: Running(child), stdout, stderr }
    }

    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        self.child.0.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
    }

    /// Closes stdin and waits for the end.
    pub fn finish(mut self) -> Run {
        self.child.0.stdin = None;
        self.wait()
    }

    /// Waits for the end, with stdin left as it is.
    pub fn wait(mut self) -> Run {
        let (stdout, stderr) = (self.stdout.rest(), self.stderr.rest());
        Run { status: self.child.status(), stdout, stderr }
    }
}
