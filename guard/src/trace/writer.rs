//! Puts a process's records in order, within the trace's limit. It never fails: it stops, and leaves
//! a warning.
//!
//! Records arrive inside the global allocator, where stacks cannot be symbolised. They wait in a
//! buffer until the caller has given [`Writer::name`] the frames of each [`Writer::unnamed`] stack.
//! The writer is used under a spin lock, so it touches no file: the caller takes the lines that are
//! [ready](Writer::take_ready), and writes them when it has let go of the lock.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{self, Dropped, Header, Record, clip};
use super::words::Word;
use crate::model::{Check, Frame, Size, StackId, Symbols};

pub(crate) const DEFAULT_LIMIT: Size = Size::gib(1);

/// With less, the stacks of one step and the text of one violation would not fit.
const LEAST_LIMIT: Size = Size::kib(32);

/// The very end is kept for the `limit` records, of which there are at most four, and `exit`.
const TAIL: u64 = 512;

/// A step with more than this in the buffer is written as it goes.
const SPILL: usize = 1 << 20;

/// The end of the file is kept for violations: this much, or a quarter of a small limit.
const RESERVE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Recording,
    /// Only verdicts are still written.
    Full,
    Stopped,
}

/// How a process ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessEnd {
    Unknown,
    Status(i32),
    #[cfg_attr(not(unix), allow(dead_code))]
    Signal(i32),
}

pub(crate) struct Writer {
    path: PathBuf,
    started: Instant,
    state: State,
    limit: u64,
    written: u64,
    /// How many blocks have been given a number.
    pub(super) blocks: u64,
    dropped: Dropped,
    buffer: Vec<u8>,
    /// Whether the buffer holds a record that the unnamed stacks must precede.
    awaits_names: bool,
    /// The lines that are to go to the file next. They count as written.
    ready: Vec<u8>,
    stacks: FxHashSet<StackId>,
    unnamed: VecDeque<StackId>,
    frames: FxHashMap<Frame, u32>,
    warning: Option<String>,
}

impl Writer {
    /// Starts a new file in `folder`, which is made if need be.
    pub fn create(folder: &Path, limit: Size) -> io::Result<(Self, File)> {
        let limits = [
            ("`GPU_GUARD_TRACE_LIMIT`", limit),
            ("`ulimit -f`", Size::bytes(largest_file())),
        ];
        if let Some((name, limit)) = limits.iter().find(|(_, limit)| *limit < LEAST_LIMIT) {
            return Err(io::Error::other(format!(
                "{name} allows {limit}, and a trace needs at least {LEAST_LIMIT}"
            )));
        }
        fs::create_dir_all(folder)?;
        let header = Header::of_this_process();
        let mut attempt = 1;
        loop {
            let path = folder.join(header.file_name(attempt));
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
                file => return Ok((Self::new(path, &header, limit), file?)),
            }
        }
    }

    fn new(path: PathBuf, header: &Header, limit: Size) -> Self {
        let mut writer = Self {
            path,
            started: Instant::now(),
            state: State::Recording,
            limit: limit.get().min(largest_file()),
            written: 0,
            blocks: 0,
            dropped: Dropped::default(),
            buffer: Vec::new(),
            awaits_names: false,
            stacks: FxHashSet::default(),
            unnamed: VecDeque::new(),
            ready: Vec::new(),
            frames: FxHashMap::default(),
            warning: None,
        };
        writer.write_if_room(&line(header));
        writer
    }

    pub fn is_recording(&self) -> bool {
        self.state == State::Recording
    }

    pub fn microseconds(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }

    /// Notes a stack that a record is about to use.
    pub fn mention(&mut self, stack: StackId) -> StackId {
        if stack != StackId::NONE && self.stacks.insert(stack) {
            self.unnamed.push_back(stack);
        }
        stack
    }

    /// Buffers a record. This is safe inside the allocator.
    pub fn push(&mut self, record: &Record) {
        if !self.is_recording() {
            return;
        }
        append(&mut self.buffer, record);
        if let Record::End(_) | Record::Refuse(_) = record {
            self.awaits_names |= !self.unnamed.is_empty();
        }
        if self.buffer.len() >= SPILL && !self.awaits_names {
            self.write_buffer();
        }
    }

    /// The next stack to be named.
    pub fn unnamed(&self) -> Option<StackId> {
        self.unnamed.front().copied()
    }

    /// Whether the frame is yet to be recorded, with the text of its line.
    pub fn needs_source(&self, frame: &Frame) -> bool {
        frame.is_users() && !self.frames.contains_key(frame)
    }

    /// Writes a stack ahead of the buffer, unless another thread has done so.
    pub fn name(&mut self, stack: StackId, frames: &[Frame], sources: &FxHashMap<&Frame, String>) {
        if self.unnamed.pop_front_if(|next| *next == stack).is_none() {
            return;
        }
        let mut lines = Vec::new();
        let number = |frame| self.frame(frame, sources.get(frame), &mut lines);
        let frames = frames.iter().map(number).collect();
        let record = Record::Stack(format::Stack { id: stack, frames });
        append(&mut lines, &record);
        self.write_events(&lines);
    }

    /// Writes a frame ahead of the buffer, unless it has been written, and returns its number.
    pub fn write_frame(&mut self, frame: &Frame, symbols: &dyn Symbols) -> u32 {
        let mut lines = Vec::new();
        let source = self.needs_source(frame).then(|| symbols.source_line(frame));
        let id = self.frame(frame, source.flatten().as_ref(), &mut lines);
        self.write_events(&lines);
        id
    }

    fn frame(&mut self, frame: &Frame, source: Option<&String>, lines: &mut Vec<u8>) -> u32 {
        if let Some(&id) = self.frames.get(frame) {
            return id;
        }
        let id = self.frames.len() as u32 + 1;
        self.frames.insert(frame.clone(), id);
        let record = format::Frame {
            id,
            function: clip(&frame.function),
            file: frame.file.as_ref().map(|it| clip(&it.to_string_lossy())),
            line: frame.line,
            column: frame.column,
            library: frame.library.as_deref().map(clip),
            source: source.cloned(),
        };
        append(lines, &Record::Frame(record));
        id
    }

    /// Makes the buffer ready for the file. Name the stacks first.
    pub fn write_buffer(&mut self) {
        let mut buffer = std::mem::take(&mut self.buffer);
        self.write_events(&buffer);
        buffer.clear();
        (self.buffer, self.awaits_names) = (buffer, false);
    }

    /// Writes a verdict at once, even if there is no more room for events. Write the buffer first.
    pub fn write_verdict(&mut self, record: &Record) {
        let line = line(record);
        if self.state == State::Stopped || self.written + line.len() as u64 + TAIL <= self.limit {
            return self.write_if_room(&line);
        }
        let has_its_events = self.is_recording();
        if has_its_events {
            self.stop_recording();
        }
        let is_first = self.dropped == Dropped::default();
        let count = match record {
            // A replay finds it again, unless it is a leak, whose verdict needs the guard's end.
            Record::Violation(it) if has_its_events && it.check != Word::Known(Check::Leak) => {
                return;
            }
            Record::Violation(_) => &mut self.dropped.violations,
            _ => &mut self.dropped.out_of_memory,
        };
        *count = count.saturating_add(1);
        let is_first_of_its_kind = *count == 1;
        if is_first && self.state != State::Stopped {
            self.warning = Some(format!(
                "the trace {} has no room within its limit of {} for the text of this report, \
                 and only counts those that do not fit. `GPU_GUARD_TRACE_LIMIT` sets the limit",
                self.path.display(),
                Size::bytes(self.limit)
            ));
        }
        // The process may not live to give the total.
        if is_first_of_its_kind {
            self.write_limit();
        }
    }

    /// Marks the file as complete. Threads that still run are no longer recorded.
    pub fn close(&mut self, end: ProcessEnd) {
        if self.dropped != Dropped::default() {
            self.write_limit();
        }
        let (status, signal) = match end {
            ProcessEnd::Unknown => (0, None),
            ProcessEnd::Status(status) => (status, None),
            ProcessEnd::Signal(signal) => (0, Some(signal)),
        };
        self.write_if_room(&line(&Record::Exit { status, signal }));
        self.state = State::Stopped;
    }

    /// What the user has yet to be told.
    pub fn take_warning(&mut self) -> Option<String> {
        self.warning.take()
    }

    fn write_events(&mut self, lines: &[u8]) {
        if !self.is_recording() || lines.is_empty() {
            return;
        }
        let room = (self.limit - RESERVE.min(self.limit / 4)).saturating_sub(self.written);
        if lines.len() as u64 <= room {
            return self.write_if_room(lines);
        }
        let whole = lines[..room as usize]
            .iter()
            .rposition(|&byte| byte == b'\n');
        self.write_if_room(&lines[..whole.map_or(0, |at| at + 1)]);
        if self.is_recording() {
            self.stop_recording();
        }
    }

    fn stop_recording(&mut self) {
        self.state = State::Full;
        self.warning = Some(format!(
            "the trace {} has reached its limit of {}, and from here on holds only violations. \
             `GPU_GUARD_TRACE_LIMIT` sets the limit",
            self.path.display(),
            Size::bytes(self.limit)
        ));
        self.write_limit();
    }

    fn write_limit(&mut self) {
        let (bytes, dropped) = (self.limit, self.dropped);
        self.write_if_room(&line(&Record::Limit { bytes, dropped }));
    }

    fn write_if_room(&mut self, lines: &[u8]) {
        if self.state != State::Stopped && self.written + lines.len() as u64 <= self.limit {
            self.written += lines.len() as u64;
            self.ready.extend_from_slice(lines);
        }
    }

    /// Whether so much is ready that it should not wait for the step's end.
    pub fn is_due(&self) -> bool {
        self.ready.len() >= SPILL
    }

    pub fn take_ready(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.ready)
    }

    /// Ends the trace, since the file would not take its lines. A forked child has no error to give:
    /// the file is its parent's.
    pub fn abandon(&mut self, error: Option<io::Error>) {
        (self.state, self.ready) = (State::Stopped, Vec::new());
        self.warning = error.map(|error| {
            format!(
                "cannot write the trace {}: {error}. It ends here, and the guard carries on",
                self.path.display()
            )
        });
    }
}

fn append(lines: &mut Vec<u8>, record: &impl serde::Serialize) {
    // Plain data always serialises, and a vector takes every write.
    let _ = serde_json::to_writer(&mut *lines, record);
    lines.push(b'\n');
}

fn line(record: &impl serde::Serialize) -> Vec<u8> {
    let mut line = Vec::new();
    append(&mut line, record);
    line
}

/// `ulimit -f`. A write past it would kill the process with a signal.
fn largest_file() -> u64 {
    cfg_select! {
        unix => rlimit::Resource::FSIZE.get_soft().unwrap_or(u64::MAX),
        _ => u64::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{GuardId, StepId};

    fn writer() -> Writer {
        Writer::new("t.jsonl".into(), &Header::default(), DEFAULT_LIMIT)
    }

    fn end() -> Record {
        Record::End(format::End {
            guard: GuardId(1),
            step: StepId(1),
            how: Default::default(),
            readings: Vec::new(),
            us: 0,
        })
    }

    #[test]
    fn a_full_disk_leaves_one_warning() {
        let mut writer = writer();
        writer.abandon(Some(io::ErrorKind::StorageFull.into()));
        let warning = writer.take_warning().unwrap();
        assert!(warning.contains("t.jsonl: no storage space"), "{warning}");
        writer.push(&end());
        writer.write_buffer();
        writer.close(ProcessEnd::Unknown);
        assert_eq!((writer.take_warning(), writer.take_ready()), (None, vec![]));
    }

    #[test]
    fn the_last_record_says_how_the_process_ended() {
        for (end, record) in [
            (ProcessEnd::Unknown, r#"{"exit":{}}"#),
            (ProcessEnd::Status(0), r#"{"exit":{}}"#),
            (ProcessEnd::Status(101), r#"{"exit":{"status":101}}"#),
            (ProcessEnd::Signal(15), r#"{"exit":{"signal":15}}"#),
        ] {
            let mut writer = writer();
            writer.close(end);
            let text = String::from_utf8(writer.take_ready()).unwrap();
            assert_eq!(text.lines().last(), Some(record));
        }
    }

    #[test]
    fn a_long_step_spills_but_its_end_waits_for_its_stacks() {
        let mut writer = writer();
        let fill = |writer: &mut Writer| {
            (0..SPILL / 16).for_each(|_| writer.push(&Record::Rearm { guard: GuardId(1) }))
        };
        writer.mention(StackId(7));
        fill(&mut writer);
        assert!(writer.buffer.len() < SPILL);
        writer.push(&end());
        fill(&mut writer);
        writer.name(StackId(7), &[Frame::default()], &FxHashMap::default());
        writer.write_buffer();
        let text = String::from_utf8(writer.take_ready()).unwrap();
        assert!(text.find("{\"stack\"").unwrap() < text.find("{\"end\"").unwrap());
    }

    #[test]
    fn a_second_trace_of_the_same_name_does_not_replace_the_first() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] =
            [(); 2].map(|()| Writer::create(folder.path(), DEFAULT_LIMIT).unwrap().0);
        assert_ne!(first.path, second.path);
    }

    #[test]
    fn the_longest_texts_fit_in_a_line() {
        let mut writer = writer();
        let text = "\u{1}é".repeat(1 << 20);
        let mut frame = Frame::default();
        (frame.file, frame.library) = (Some(text.clone().into()), Some(text.clone()));
        frame.function = text;
        writer.mention(StackId(1));
        writer.name(StackId(1), &[frame], &FxHashMap::default());
        assert!((100_000..format::LONGEST_LINE.get()).contains(&writer.written));
    }
}
