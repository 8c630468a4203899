use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use super::{Client, text};

const BINARY: &str = env!("CARGO_BIN_EXE_banditd");

#[derive(Debug)]
pub struct Ran {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

/// Runs the binary to its end. `arguments` are split at spaces.
pub fn banditd(arguments: &str) -> Ran {
    let output =
        Command::new(BINARY).env_clear().args(arguments.split_whitespace()).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { success: output.status.success(), stdout, stderr }
}

/// The output of a script from the docs. It runs in an empty directory, with the binary under test
/// and a server of its own.
pub fn shell(script: &str) -> String {
    let [data, work] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let server = Process::spawn(&mut Process::command("", data.path(), ""));
    let folder = Path::new(BINARY).parent().unwrap().display();
    let output = Command::new("sh")
        .args(["-ec", &script.replace("localhost:7400", &server.url.replace("http://", ""))])
        .current_dir(&work)
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("BANDITD_DATA_DIR", data.path())
        .env("BANDITD_SERVER", &server.url)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, causes: &[&str]) {
        let is_named = causes.iter().all(|cause| self.stderr.contains(cause));
        assert!(
            !self.success && self.stdout.is_empty() && is_named,
            "{self:?} does not name {causes:?}"
        );
    }
}

/// A server in a process of its own, which is killed when this is dropped.
pub struct Process {
    pub child: Child,
    client: Client,
}

impl Process {
    pub fn serve(directory: &Path, flags: &str) -> Self {
        Self::spawn(Self::command("", directory, flags).env("BANDITD_ADMIN_KEY", "admin"))
    }

    /// A shell runs `preamble` first.
    pub fn command(preamble: &str, directory: &Path, flags: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .env_clear()
            .env("BANDITD_LOG", "off")
            .env("BANDITD_DATA_DIR", directory)
            .env("BANDITD_LISTEN", "127.0.0.1:0");
        command.arg("-c").arg(format!("{preamble}\nexec \"$0\" serve --json {flags}")).arg(BINARY);
        command
    }

    pub fn spawn(command: &mut Command) -> Self {
        let (mut child, mut line) =
            (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let mut process = Self { child, client: Client::new("") };
        let greeting: Value = serde_json::from_str(&line).expect("the server starts");
        process.client = Client::new(&text(&greeting["url"]));
        process
    }
}

impl Deref for Process {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }
}
