//! Running a command that the spec names under `secrets` or `varsFrom`.

use std::io::{self, IsTerminal, Read};
use std::process::{Child, Command, Output, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ichor_log::Call;
use ichor_spec::SourceCommand;

/// Long enough to find a hardware key.
const TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// The command is announced if it takes longer than this.
const SILENCE: Duration = Duration::from_secs(5);
/// A little more than any file may have, so that longer output is refused like a longer file.
const MOST_BYTES: u64 = 17 << 20;

/// The error completes a sentence that starts with the command.
pub(crate) fn run(source: &SourceCommand) -> Result<Vec<u8>, String> {
    // Whether a relative program is looked up before or after the change of directory depends on the system.
    let is_path = source.program.contains('/');
    let program =
        if is_path { std::path::absolute(source.dir.join(&source.program)) } else { Ok((&source.program).into()) };
    let mut command = Command::new(program.map_err(|error| format!("could not be started: {error}"))?);
    command.args(&source.arguments).current_dir(&source.dir).stdout(Stdio::piped());
    // At a terminal, a password manager must be able to ask for its password.
    let is_interactive = io::stdin().is_terminal() && io::stderr().is_terminal();
    if !is_interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    }
    let call = Call::process(&command);
    let output = match command.spawn() {
        Ok(child) => wait(child, source, is_interactive),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("could not be started: there is no such program".to_owned())
        }
        Err(error) => Err(format!("could not be started: {error}")),
    };
    match &output {
        // A script may trace the values that it prints, and the scrubber does not know them yet.
        Ok(output) => call.end(output.status),
        Err(why) => call.end(why),
    }
    let output = output?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = ichor_secrecy::scrub_untrusted(&String::from_utf8_lossy(&output.stderr));
    // A shell's `set -x` starts each command that it traces with a plus sign, and a value may go on for many lines.
    let untraced = stderr.lines().map(str::trim).take_while(|line| !line.starts_with('+'));
    let last_line = untraced.filter(|line| !line.is_empty()).last();
    Err(format!("ended with {}{}", output.status, last_line.map(|line| format!(": {line}")).unwrap_or_default()))
}

fn wait(mut child: Child, source: &SourceCommand, mut is_announced: bool) -> Result<Output, String> {
    let (stdout, stderr) = (read_in_background(child.stdout.take()), read_in_background(child.stderr.take()));
    let start = Instant::now();
    loop {
        // An agent that the command leaves running may keep its standard error open, so that is not waited for.
        if let Some(status) = child.try_wait().map_err(|error| format!("was lost: {error}"))?
            && stdout.is_finished()
        {
            if !status.success() && !stderr.is_finished() {
                thread::sleep(Duration::from_millis(200));
            }
            let stderr = if stderr.is_finished() { stderr.join().unwrap_or_default() } else { Vec::new() };
            let stdout = stdout.join().unwrap_or_default();
            if stdout.len() as u64 == MOST_BYTES {
                return Err("printed more than 16 MiB".to_owned());
            }
            return Ok(Output { status, stdout, stderr });
        }
        if start.elapsed() > TIMEOUT {
            // It may have ended meanwhile.
            let _ = child.kill().and_then(|()| child.wait());
            return Err(format!("did not finish within {} minutes", TIMEOUT.as_secs() / 60));
        }
        if !is_announced && start.elapsed() > SILENCE {
            tracing::warn!(target: "ichor", "waiting for {source}");
            is_announced = true;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn read_in_background(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<Vec<u8>> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        // Output that is cut short by an error does not count as the command's.
        pipe.and_then(|pipe| pipe.take(MOST_BYTES).read_to_end(&mut bytes).ok()).map_or_else(Vec::new, |_| bytes)
    })
}
