//! Where events go: to standard error as far as the user asked, and to the run's file.

use std::collections::{HashMap, HashSet};
use std::fmt::{Debug, Write as _};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::file;

/// How often a read that keeps giving the same result is logged.
const REPEAT_INTERVAL: Duration = Duration::from_secs(30);
/// Lines wait in memory until the spec says where the file goes. A command that never opens one keeps at most this
/// much.
const LONGEST_BACKLOG: usize = 1 << 20;

/// Which events go to standard error: a level, or a list such as `info,ichor::talos=trace`.
#[derive(Clone, Debug)]
pub struct Filter(Targets);

impl Filter {
    pub fn of(level: Level) -> Self {
        Self(Targets::new().with_default(level))
    }

    /// Whether it lets through more than warnings.
    pub fn is_verbose(&self) -> bool {
        let mut levels = self.0.iter().map(|(_, level)| level).chain(self.0.default_level());
        levels.any(|level| level > LevelFilter::WARN)
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Any word that is not a level parses as a target, so a typo would silently turn the log off.
        match text.parse::<Targets>() {
            Ok(targets) if targets.iter().all(|(target, _)| is_ours(target)) => Ok(Self(targets)),
            _ => {
                Err("write off, error, warn, info, debug or trace, or a list such as `info,ichor::talos=trace`".into())
            }
        }
    }
}

/// Libraries log bodies and headers, so their events are dropped at every level.
fn is_ours(target: &str) -> bool {
    target.starts_with("ichor")
}

/// The process's log. Clones share it.
#[derive(Clone)]
pub struct Log {
    filter: Filter,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// `None` for a command that changes nothing, and once the file is open.
    backlog: Option<String>,
    file: Option<(File, PathBuf)>,
    is_kept: bool,
    polls: HashMap<String, Poll>,
    warnings: HashSet<String>,
}

/// The last result of a repeated read.
struct Poll {
    result: String,
    logged: Instant,
    repeats: u64,
}

impl Log {
    /// Starts to receive events. With `may_open_file`, they are held back for [`Log::open_file`].
    pub fn install(filter: Filter, may_open_file: bool) -> Self {
        let state = State { backlog: may_open_file.then(String::new), ..State::default() };
        let log = Self { filter, state: Arc::new(Mutex::new(state)) };
        // It fails only if there is a subscriber already, which then gets the events.
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log.clone()));
        log
    }

    /// Writes the events so far, and all later ones, to a new file in `folder`, unless a file is open already.
    pub fn open_file(&self, folder: &Path, command: &str) -> io::Result<()> {
        let mut state = self.state();
        if state.file.is_some() {
            return Ok(());
        }
        let backlog = state.backlog.take().unwrap_or_default();
        let (file, _) = state.file.insert(file::create(folder, command)?);
        file.write_all(backlog.as_bytes())
    }

    /// Keeps the file, because the run has changed something or failed, and deletes the oldest. Returns the file's
    /// path.
    pub fn keep_file(&self) -> Option<PathBuf> {
        let mut state = self.state();
        let path = state.file.as_ref()?.1.clone();
        if !std::mem::replace(&mut state.is_kept, true) {
            file::prune(&path);
        }
        Some(path)
    }

    /// Deletes the file unless it is to be kept, so that runs with nothing to do push no useful log out.
    pub fn close(&self) {
        let mut state = self.state();
        if let Some((_, path)) = state.file.take()
            && !state.is_kept
        {
            let _ = fs::remove_file(path);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn shows(&self, target: &str, level: Level) -> bool {
        self.filter.0.would_enable(target, &level)
    }
}

impl State {
    fn records(&self, level: Level) -> bool {
        level <= Level::DEBUG && (self.backlog.is_some() || self.file.is_some())
    }

    /// `None` for a repeat that is only counted. Otherwise, how many were counted since the last line.
    fn count(&mut self, call: &str, result: &str) -> Option<u64> {
        if let Some(poll) = self.polls.get_mut(call)
            && poll.result == result
            && poll.logged.elapsed() < REPEAT_INTERVAL
        {
            poll.repeats += 1;
            return None;
        }
        let poll = Poll { result: result.to_owned(), logged: Instant::now(), repeats: 0 };
        Some(self.polls.insert(call.to_owned(), poll).map_or(0, |earlier| earlier.repeats))
    }

    fn record(&mut self, line: &str) {
        if let Some(backlog) = self.backlog.as_mut().filter(|backlog| backlog.len() < LONGEST_BACKLOG) {
            backlog.push_str(line);
        }
        // A full disk must not stop a rollout, and there may be room for the next line.
        if let Some((file, _)) = &mut self.file {
            let _ = file.write_all(line.as_bytes());
        }
    }
}

impl<S: Subscriber> Layer<S> for Log {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        let (target, level) = (metadata.target(), *metadata.level());
        is_ours(target) && (self.shows(target, level) || self.state().records(level))
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (target, mut level) = (event.metadata().target(), *event.metadata().level());
        let mut fields = Fields::default();
        event.record(&mut fields);
        let mut state = self.state();
        if fields.is_polled {
            match state.count(&fields.call, &fields.message) {
                None => level = Level::TRACE,
                Some(0) => {}
                Some(repeats) => fields.others += &format!(" repeats_since_last_line={repeats}"),
            }
        }
        let is_shown = self.shows(target, level) && !fields.is_printed;
        if !is_shown && !state.records(level) {
            return;
        }
        let text = fields.text();
        let line =
            format!("{} {level:5} {target}: {text}\n", jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.3fZ"));
        if state.records(level) {
            state.record(&line);
        }
        if is_shown && self.filter.is_verbose() {
            let _ = io::stderr().write_all(line.as_bytes());
        } else if is_shown && state.warnings.insert(text.clone()) {
            let _ = writeln!(io::stderr(), "warning: {text}");
        }
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    /// For the end of a [`Call`](crate::Call), what was called. The message is then its result.
    call: String,
    is_polled: bool,
    /// The user has been shown this in another form, so it goes to the file alone.
    is_printed: bool,
    others: String,
}

impl Fields {
    /// Further lines are indented, so nothing that a node or a program says can be mistaken for a log entry.
    fn text(&self) -> String {
        let message = ichor_secrecy::scrub(&self.message);
        let (first, rest) = message.split_once('\n').unwrap_or((&message, ""));
        let mut text = ichor_secrecy::scrub(&self.call);
        if !text.is_empty() {
            text += ": ";
        }
        text = text + first + &ichor_secrecy::scrub(&self.others);
        text = text.replace(char::is_control, " ");
        for line in rest.lines() {
            text = text + "\n    " + &line.replace(char::is_control, " ");
        }
        text
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        match field.name() {
            "polled" => self.is_polled = value,
            "printed" => self.is_printed = value,
            _ => self.record_debug(field, &value),
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "call" => value.clone_into(&mut self.call),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.others, " {name}={value:?}"),
        };
    }
}
