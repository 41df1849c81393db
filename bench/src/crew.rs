//! Worker processes, from the parent's side.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::protocol::{
    Absent, Job, Outcome, REPLY_PREFIX, Reply, Request, TURN, WORKER_FLAG, failed, json,
};

/// A worker that is silent for this long has hung. Some take thousands of steps first, on a GPU that they share.
const REPLY_TIMEOUT: Duration = Duration::from_secs(600);

/// What a worker runs.
pub enum Program {
    Own(Job),
    WithKeepers(Job),
    Sanitized(Box<Self>),
    /// Under `gpu-guard run`, with the path of that program.
    Injected(PathBuf, Box<Self>),
    /// A workload of `torch_worker.py`.
    Torch(&'static str),
}

impl Program {
    fn command_line(&self) -> io::Result<Vec<OsString>> {
        let own = |job| {
            Ok(vec![
                env::current_exe()?.into(),
                WORKER_FLAG.into(),
                json(job).into(),
            ])
        };
        match self {
            Self::Own(job) | Self::WithKeepers(job) => own(job),
            Self::Injected(tool, program) => {
                let tool = vec![tool.into(), "run".into(), "--".into()];
                Ok([tool, program.command_line()?].concat())
            }
            Self::Sanitized(program) => {
                let tool = vec![sanitizer().into(), "--leak-check".into(), "full".into()];
                Ok([tool, program.command_line()?].concat())
            }
            Self::Torch(workload) => {
                let (script, turn) = (include_str!("torch_worker.py"), TURN.as_nanos().to_string());
                let words = ["python3", "-c", script, workload, &turn, REPLY_PREFIX];
                Ok(words.map(OsString::from).into())
            }
        }
    }
}

/// The toolkit's `compute-sanitizer`, else the one on `PATH`.
fn sanitizer() -> PathBuf {
    let toolkit = env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into());
    Some(PathBuf::from(toolkit).join("bin/compute-sanitizer"))
        .filter(|path| path.exists())
        .unwrap_or("compute-sanitizer".into())
}

/// Puts the threads of a process and its children on the one core that all workers share, since cores differ more than variants do.
#[cfg(target_os = "linux")]
fn pin(process: u32) -> io::Result<()> {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: a set is plain bits, and each call is given a live one of that size.
    let only = unsafe {
        let (mut allowed, mut only) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sched_getaffinity(0, size, &mut allowed);
        let last = (0..8 * size).rfind(|&core| libc::CPU_ISSET(core, &allowed));
        libc::CPU_SET(last.unwrap_or(0), &mut only);
        only
    };
    for thread in std::fs::read_dir(format!("/proc/{process}/task"))? {
        let thread = thread?;
        let children = std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        (children.split_whitespace().flat_map(str::parse)).try_for_each(pin)?;
        // The guard's own thread is off the step's path, and would otherwise run in other workers' turns.
        if std::fs::read(thread.path().join("comm")).is_ok_and(|it| it == b"gpu-guard\n") {
            continue;
        }
        let id = thread.file_name().to_string_lossy().parse();
        // SAFETY: the set is live and of that size.
        let has_failed =
            id.is_ok_and(|id| unsafe { libc::sched_setaffinity(id, size, &only) } != 0);
        // A thread may have ended since it was listed.
        if has_failed && io::Error::last_os_error().raw_os_error() != Some(libc::ESRCH) {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn pin(_: u32) -> io::Result<()> {
    Ok(())
}

pub struct Worker {
    process: Child,
    takes_turns: bool,
    lines: Receiver<String>,
    /// What it printed besides its replies, to explain a crash.
    chatter: Vec<String>,
}

impl Worker {
    pub fn start(program: &Program) -> Outcome<Self> {
        let words = program.command_line().map_err(failed)?;
        let (output, writer) = io::pipe().map_err(failed)?;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped());
        command
            .stdout(writer.try_clone().map_err(failed)?)
            .stderr(writer);
        // These would change what a variant is.
        for (name, _) in env::vars_os() {
            if name.to_string_lossy().starts_with("GPU_GUARD") && name != "GPU_GUARD_CUPTI" {
                command.env_remove(name);
            }
        }
        if let Program::WithKeepers(_) = program {
            command.env("GPU_GUARD_KEEPERS", "1");
        }
        let name = words[0].display();
        let process = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Absent::Skipped(format!("{name} is not installed")),
            _ => failed(format!("cannot run {name}: {error}")),
        })?;

        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| sender.send(line))
        });
        Ok(Self {
            process,
            takes_turns: !matches!(
                program,
                Program::Own(
                    Job::Threads(_)
                        | Job::Streams(..)
                        | Job::OwnMemory(_)
                        | Job::NameGpu
                        | Job::FindCupti
                ) | Program::WithKeepers(Job::Scan(..) | Job::ScanningGuards(_) | Job::Reserve(_))
            ),
            lines,
            chatter: Vec::new(),
        })
    }

    /// Waits for it to set up, and returns what it says of itself.
    pub fn ready(&mut self) -> Outcome<String> {
        let description = match self.reply()? {
            Reply::Ready(description) => description,
            other => return Err(out_of_turn(&other)),
        };
        // Setting up compiles kernels, which would take minutes with all the workers on one core.
        if self.takes_turns {
            pin(self.process.id()).map_err(failed)?;
        }
        Ok(description)
    }

    pub fn figure(&mut self, request: Request) -> Outcome<f64> {
        match self.ask(request)? {
            Reply::Figure(figure) => Ok(figure),
            other => Err(out_of_turn(&other)),
        }
    }

    pub fn finish(&mut self) -> Outcome {
        match self.ask(Request::Finish)? {
            Reply::Done => Ok(()),
            other => Err(out_of_turn(&other)),
        }
    }

    fn ask(&mut self, request: Request) -> Outcome<Reply> {
        if let Some(input) = &mut self.process.stdin {
            // If the worker has died, its last words say more than this error would.
            let _ = input.write_all((json(&request) + "\n").as_bytes());
        }
        self.reply()
    }

    fn reply(&mut self) -> Outcome<Reply> {
        let deadline = Instant::now() + REPLY_TIMEOUT;
        let fate = loop {
            let left = deadline.saturating_duration_since(Instant::now());
            match self.lines.recv_timeout(left) {
                Ok(line) => match line.strip_prefix(REPLY_PREFIX).map(serde_json::from_str) {
                    Some(Ok(Reply::Absent(absent))) => return Err(absent),
                    Some(reply) => return reply.map_err(failed),
                    None => self.chatter.push(line),
                },
                Err(RecvTimeoutError::Timeout) => {
                    break format!("was silent for {REPLY_TIMEOUT:?}");
                }
                Err(RecvTimeoutError::Disconnected) => {
                    break format!("ended with {}", self.process.wait().map_err(failed)?);
                }
            }
        };
        let last_words = self.chatter[self.chatter.len().saturating_sub(20)..].join("\n");
        Err(failed(format!("the worker {fate}\n{last_words}")))
    }
}

fn out_of_turn(reply: &Reply) -> Absent {
    failed(format!("the worker answered {reply:?}"))
}

impl Drop for Worker {
    /// Closing its input also ends a worker that runs under another program.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Runs a job that has its answer as soon as it is ready.
pub fn enquire(job: Job) -> Outcome<String> {
    Worker::start(&Program::Own(job))?.ready()
}
