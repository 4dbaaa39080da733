//! `status --watch`: keeping the screen's data current, and reading keys.

use std::cell::RefCell;
use std::io::{self, IsTerminal};
use std::time::Duration;

use ichor_doctor::live::{Evidence, diagnose};
use ichor_yaml::Diagnostic;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::Source;
use super::overview::Overview;
use super::screen::{LogChoice, Reaction, Screen};
use crate::commands::doctor::without_waived;
use crate::commands::tunnel::next;
use crate::rules::BAD_ARGUMENT;
use crate::{Exit, Failure};

const REDRAW: Duration = Duration::from_millis(250);
const REFRESH: Duration = Duration::from_secs(1);
/// An examination connects to every node, so a large cluster has fewer of them.
const EXAMINATION_PAUSE: Duration = Duration::from_secs(4);
const PAUSE_PER_NODE: Duration = Duration::from_millis(250);
const LOG_LINES: u16 = 1000;

pub(super) fn require_terminal() -> Result<(), Diagnostic> {
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        return Ok(());
    }
    Err(BAD_ARGUMENT.finding("`--watch` needs a terminal").help("in a script, use `ichor status --json`"))
}

pub(super) async fn run(source: &Source) -> Result<Exit, Failure> {
    let screen = RefCell::new(Screen::new(source.overview().await?));
    let (chooser, chosen) = watch::channel(None);
    let unusable = |error: io::Error| {
        BAD_ARGUMENT.finding(format!("cannot use the terminal: {error}")).help("leave out `--watch`")
    };
    let mut terminal = ratatui::try_init().map_err(unusable)?;
    let result = tokio::select! {
        result = interact(&mut terminal, &screen, &chooser) => result,
        () = refresh(source, &screen) => Ok(()),
        () = examine(source, &screen) => Ok(()),
        () = follow_logs(source, &screen, chosen) => Ok(()),
    };
    drop(terminal);
    ratatui::restore();
    result.map_err(unusable)?;
    Ok(Exit::Success)
}

async fn interact(
    terminal: &mut DefaultTerminal,
    screen: &RefCell<Screen>,
    chooser: &watch::Sender<Option<LogChoice>>,
) -> io::Result<()> {
    let (sender, mut events) = mpsc::unbounded_channel();
    std::thread::spawn(move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {});
    let [mut terminate, mut hangup] = [SignalKind::terminate(), SignalKind::hangup()].map(|kind| signal(kind).ok());
    loop {
        terminal.draw(|frame| screen.borrow_mut().draw(frame))?;
        let event = tokio::select! {
            event = events.recv() => event,
            () = sleep(REDRAW) => continue,
            () = next(&mut terminate) => None,
            () = next(&mut hangup) => None,
        };
        match event {
            None => return Ok(()),
            Some(Event::Key(key)) if key.kind == KeyEventKind::Press => {
                if screen.borrow_mut().press(key) == Reaction::Quit {
                    return Ok(());
                }
                let choice = screen.borrow().log_choice();
                chooser.send_if_modified(|old| std::mem::replace(old, choice.clone()) != choice);
            }
            Some(_) => {}
        }
    }
}

/// With only a talosconfig there is no watcher, and each examination gives the overview.
async fn refresh(source: &Source, screen: &RefCell<Screen>) {
    while source.live.is_some() {
        sleep(REFRESH).await;
        if let Ok(overview) = source.overview().await {
            screen.borrow_mut().update(overview);
        }
    }
    std::future::pending().await
}

async fn examine(source: &Source, screen: &RefCell<Screen>) {
    loop {
        let mut nodes = 0;
        if let Ok(evidence) = source.viewer.examine(&source.access).await {
            let mut screen = screen.borrow_mut();
            let causes = without_waived(diagnose(&evidence), source.viewer.cluster()).causes;
            let is_benched = |name: &String| {
                source.viewer.cluster().and_then(|it| it.node(name)).is_some_and(|it| it.is_out_of_service)
            };
            let first = causes.into_iter().find(|cause| !cause.node.as_ref().is_some_and(is_benched));
            screen.doctor = Some(first.map(|cause| cause.finding));
            screen.vip = vip_holder(source, &evidence);
            nodes = evidence.nodes.len();
            if source.live.is_none() {
                let mut overview = Overview::of_evidence(&source.viewer, &evidence);
                let _ = source.select(&mut overview);
                overview.findings.extend(source.warnings.iter().cloned());
                screen.update(overview);
            }
        }
        sleep(EXAMINATION_PAUSE + PAUSE_PER_NODE.saturating_mul(nodes.try_into().unwrap_or(u32::MAX))).await;
    }
}

fn vip_holder(source: &Source, evidence: &Evidence) -> Option<String> {
    let vip = source.viewer.cluster()?.network.vip?;
    let holder = evidence.nodes.iter().find(|node| {
        node.machine.iter().flat_map(|machine| &machine.hardware.nics).any(|nic| nic.addresses.contains(&vip))
    });
    Some(format!("VIP {vip} on {}", holder.map_or("no node", |node| &node.name)))
}

async fn follow_logs(source: &Source, screen: &RefCell<Screen>, mut chosen: watch::Receiver<Option<LogChoice>>) {
    loop {
        let choice = chosen.borrow_and_update().clone();
        let follow = async {
            if let Some(choice) = &choice {
                let ending = follow_log(source, screen, choice).await;
                let line =
                    ending.map_or_else(|finding| finding.message().to_owned(), |()| "the log has ended".to_owned());
                screen.borrow_mut().add_log_lines(vec![format!("-- {line} --")]);
            }
            std::future::pending::<()>().await;
        };
        tokio::select! { biased; _ = chosen.changed() => {}, () = follow => {} }
    }
}

async fn follow_log(source: &Source, screen: &RefCell<Screen>, choice: &LogChoice) -> Result<(), Diagnostic> {
    let node = source.viewer.inspect(&source.access, &choice.node, &choice.host).await?;
    // A log may quote the node's config, whose secrets are known only once it has been read.
    let _ = node.config().await;
    let mut log = node.log(Some(&choice.name), Some(LOG_LINES), true).await?;
    while let Some(lines) = log.next().await? {
        screen.borrow_mut().add_log_lines(lines);
    }
    Ok(())
}
