//! The live view: what is on the screen, and what each key does. Rows keep their order, so nothing jumps.

use std::collections::VecDeque;

use ichor_spec::Host;
use ichor_talos_config::Role;
use ichor_yaml::Diagnostic;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, TableState, Wrap};

use super::overview::{NodeView, Overview};
use crate::show::{counted, printable};

const KEPT_LOG_LINES: usize = 5000;
const PAGE: usize = 15;
const HEADER: [&str; 9] = ["NODE", "ROLE", "ADDRESS", "STATE", "TALOS", "ETCD", "KUBERNETES", "CONFIG", "NOTE"];
/// The columns that a narrow terminal goes without, first to last. The node's own page has them all.
const DISPENSABLE: [usize; 4] = [1, 2, NOTE, 4];
const NOTE: usize = 8;
const NOTE_WIDTH: usize = 14;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct LogChoice {
    pub(super) node: String,
    pub(super) host: Host,
    pub(super) name: String,
}

#[derive(PartialEq, Eq)]
pub(super) enum Reaction {
    Continue,
    Quit,
}

enum Page {
    Nodes,
    /// The services of the node with this name.
    Services(String),
    Log(LogChoice),
}

pub(super) struct Screen {
    overview: Overview,
    /// The doctor's first cause, if any. `None` until it has looked.
    pub(super) doctor: Option<Option<Diagnostic>>,
    pub(super) vip: Option<String>,
    page: Page,
    shows_only_problems: bool,
    nodes: TableState,
    services: TableState,
    log: VecDeque<String>,
    /// How many lines the log is scrolled back from its end.
    scrolled: usize,
}

/// One line of text from a node, which must not control the terminal.
fn plain(text: &str) -> String {
    printable(&text.replace(['\t', '\n'], " "))
}

fn has_problem(node: &NodeView) -> bool {
    !node.is_healthy || node.changes.is_some_and(|count| count > 0) || !node.remarks().is_empty()
}

impl Screen {
    pub(super) fn new(overview: Overview) -> Self {
        let first = TableState::new().with_selected(0);
        Self {
            overview,
            doctor: None,
            vip: None,
            page: Page::Nodes,
            shows_only_problems: false,
            nodes: first,
            services: first,
            log: VecDeque::new(),
            scrolled: 0,
        }
    }

    pub(super) fn update(&mut self, overview: Overview) {
        self.overview = overview;
    }

    pub(super) fn log_choice(&self) -> Option<LogChoice> {
        if let Page::Log(choice) = &self.page { Some(choice.clone()) } else { None }
    }

    pub(super) fn add_log_lines(&mut self, lines: Vec<String>) {
        // A log that is scrolled back stays where it is.
        if self.scrolled > 0 {
            self.scrolled += lines.len();
        }
        self.log.extend(lines.iter().map(|line| plain(line)));
        self.log.drain(..self.log.len().saturating_sub(KEPT_LOG_LINES));
    }

    fn listed(&self) -> Vec<&NodeView> {
        self.overview.nodes.iter().filter(|node| !self.shows_only_problems || has_problem(node)).collect()
    }

    fn current_node(&self) -> Option<&NodeView> {
        match &self.page {
            Page::Nodes => self.listed().get(self.nodes.selected()?).copied(),
            Page::Services(name) | Page::Log(LogChoice { node: name, .. }) => {
                self.overview.nodes.iter().find(|node| node.name == *name)
            }
        }
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Reaction {
        match (key.code, &self.page) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => return Reaction::Quit,
            (KeyCode::Char('q'), _) => return Reaction::Quit,
            (KeyCode::Esc | KeyCode::Left, Page::Log(choice)) => self.page = Page::Services(choice.node.clone()),
            (KeyCode::Esc | KeyCode::Left, _) => self.page = Page::Nodes,
            (KeyCode::Char('p'), Page::Nodes) => {
                self.shows_only_problems = !self.shows_only_problems;
                self.nodes.select_first();
            }
            (KeyCode::Char('l'), Page::Nodes | Page::Services(_)) => self.open_log("kernel".to_owned()),
            (KeyCode::Enter | KeyCode::Right, Page::Nodes) => {
                self.page = self.current_node().map_or(Page::Nodes, |node| Page::Services(node.name.clone()));
                self.services.select_first();
            }
            (KeyCode::Enter | KeyCode::Right, Page::Services(_)) => {
                if let Some(service) = self.current_node().and_then(|it| it.services.get(self.services.selected()?)) {
                    self.open_log(service.id.clone());
                }
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => self.scroll(1),
            (KeyCode::Up | KeyCode::Char('k'), _) => self.scroll(-1),
            (KeyCode::PageDown, _) => self.scroll(PAGE as isize),
            (KeyCode::PageUp, _) => self.scroll(-(PAGE as isize)),
            (KeyCode::End | KeyCode::Char('G'), _) => self.scroll(KEPT_LOG_LINES as isize),
            (KeyCode::Home | KeyCode::Char('g'), _) => self.scroll(-(KEPT_LOG_LINES as isize)),
            _ => {}
        }
        Reaction::Continue
    }

    fn open_log(&mut self, name: String) {
        if let Some(node) = self.current_node() {
            self.page = Page::Log(LogChoice { node: node.name.clone(), host: node.host.clone(), name });
            (self.log, self.scrolled) = (VecDeque::new(), 0);
        }
    }

    /// Drawing moves a selection that is past the end back to the last row.
    fn scroll(&mut self, down: isize) {
        let table = match self.page {
            Page::Nodes => &mut self.nodes,
            Page::Services(_) => &mut self.services,
            Page::Log(_) => return self.scrolled = self.scrolled.saturating_add_signed(-down),
        };
        table.select(Some(table.selected().unwrap_or_default().saturating_add_signed(down)));
    }

    pub(super) fn draw(&mut self, frame: &mut Frame<'_>) {
        let [summary, body, keys] =
            Layout::vertical([Constraint::Length(6), Constraint::Fill(1), Constraint::Length(1)]).areas(frame.area());
        frame.render_widget(Paragraph::new(self.summary()), summary);
        let help = match self.page {
            Page::Nodes => {
                self.draw_nodes(frame, body);
                let filter = if self.shows_only_problems { "all nodes" } else { "only problems" };
                let place = format!("{}/{}", self.nodes.selected().map_or(0, |row| row + 1), self.listed().len());
                format!("{place}  ↑↓ move  Enter services  l kernel log  p {filter}  q quit")
            }
            Page::Services(_) => {
                self.draw_services(frame, body);
                "↑↓ move  Enter log  l kernel log  Esc back  q quit".to_owned()
            }
            Page::Log(_) => {
                self.draw_log(frame, body);
                "↑↓ scroll  End follow  Esc back  q quit".to_owned()
            }
        };
        frame.render_widget(Line::from(help).dim(), keys);
    }

    fn summary(&self) -> Vec<Line<'static>> {
        let Overview { nodes, addons, findings, .. } = &self.overview;
        let count = |is_it: fn(&NodeView) -> bool| nodes.iter().filter(|node| is_it(node)).count();
        let styled = |text: String, is_good: bool| {
            Line::styled(plain(&text), if is_good { Style::new() } else { Style::new().yellow() })
        };

        let (healthy, drifted) = (count(|node| node.is_healthy), count(|node| node.changes.is_some_and(|it| it > 0)));
        let (in_etcd, control_planes) =
            (count(|it| it.etcd == Some("healthy")), count(|it| it.role == Some(Role::ControlPlane)));
        let mut parts =
            vec![format!("{healthy}/{} nodes healthy", nodes.len()), format!("etcd {in_etcd}/{control_planes}")];
        parts.extend(self.vip.clone());
        parts.extend((drifted > 0).then(|| format!("drift on {}", counted(drifted, "node"))));

        // The ones that are not healthy come first, so that a narrow terminal still shows them.
        let mut states: Vec<&(String, bool)> = addons.states.iter().collect();
        states.sort_by_key(|(_, is_healthy)| *is_healthy);
        let names: Vec<&str> = states.iter().map(|(text, _)| text.as_str()).collect();
        let addon_line = if names.is_empty() { String::new() } else { format!("add-ons: {}", names.join(", ")) };

        let doctor = match &self.doctor {
            None => styled("doctor: checking".to_owned(), true),
            Some(None) => styled("doctor: all checks passed".to_owned(), true),
            Some(Some(cause)) if cause.is_error() => styled(format!("doctor: {}", cause.message()), true).red(),
            Some(Some(cause)) => styled(format!("doctor: {}", cause.message()), false),
        };
        let notice = self.overview.activity().or_else(|| findings.first().map(|it| it.message().to_owned()));
        let title = format!("{}: {}", self.overview.cluster, self.overview.api_line());
        vec![
            styled(title, matches!(self.overview.api_state(), "ready" | "unknown")).bold(),
            styled(parts.join("   "), healthy == nodes.len() && drifted == 0),
            doctor,
            styled(addon_line, states.iter().all(|(_, is_healthy)| *is_healthy)),
            styled(notice.unwrap_or_default(), false),
        ]
    }

    fn draw_nodes(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let listed = self.listed();
        let cells: Vec<[String; 9]> = listed.iter().map(|node| node.cells().map(|cell| plain(&cell))).collect();
        // The note takes what is left, so a long one does not move the other columns.
        let width = |column: usize| {
            let widest = cells.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
            if column == NOTE { NOTE_WIDTH } else { widest.max(HEADER[column].len()) }
        };
        let mut columns: Vec<usize> = (0..HEADER.len()).collect();
        for dispensable in DISPENSABLE {
            if columns.iter().map(|column| width(*column) + 2).sum::<usize>() - 2 > usize::from(area.width) {
                columns.retain(|column| *column != dispensable);
            }
        }
        let rows = listed.iter().zip(&cells).map(|(node, cells)| {
            let row = Row::new(columns.iter().map(|column| cells[*column].clone()));
            match node {
                _ if node.is_out_of_service => row.dim(),
                _ if !node.is_healthy => row.red(),
                _ if has_problem(node) => row.yellow(),
                _ => row,
            }
        });
        let widths = columns.iter().map(|column| match column {
            &NOTE => Constraint::Fill(1),
            _ => Constraint::Length(width(*column).try_into().unwrap_or(u16::MAX)),
        });
        let table = table(rows.collect(), columns.iter().map(|column| HEADER[*column]), widths);
        if self.nodes.selected().is_none() {
            self.nodes.select_first();
        }
        frame.render_stateful_widget(table, area, &mut self.nodes);
    }

    fn draw_services(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let Some(node) = self.current_node().cloned() else { return };
        let [about, list] = Layout::vertical([Constraint::Length(4), Constraint::Fill(1)]).areas(area);
        let [name, role, address, state, talos, _, kubernetes, ..] = node.cells();
        let title = format!("{name}  {role}  {address}  {state}  Talos {talos}  {kubernetes}");
        let lines = vec![Line::from(plain(&title)).bold(), Line::from(plain(&node.remarks()))];
        frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), about);

        let rows = node.services.iter().map(|service| {
            let health = service.healthy.map_or("-", |is_healthy| if is_healthy { "healthy" } else { "failing" });
            let row = Row::new([&service.id, &service.state, health, &service.detail].map(plain));
            if service.healthy == Some(false) { row.red() } else { row }
        });
        let widths = [Constraint::Length(20), Constraint::Length(9), Constraint::Length(7), Constraint::Fill(1)];
        let table = table(rows.collect(), ["SERVICE", "STATE", "HEALTH", "LAST EVENT"], widths);
        if self.services.selected().is_none() {
            self.services.select_first();
        }
        frame.render_stateful_widget(table, list, &mut self.services);
    }

    fn draw_log(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let Page::Log(choice) = &self.page else { return };
        let (height, width) = (usize::from(area.height.saturating_sub(1)), usize::from(area.width.max(1)));
        self.scrolled = self.scrolled.min(self.log.len().saturating_sub(1));
        // Long lines are folded, and the newest part is at the bottom.
        let mut rows = Vec::new();
        for line in self.log.iter().rev().skip(self.scrolled).take(height) {
            let characters: Vec<char> = line.chars().collect();
            rows.extend(characters.chunks(width).rev().map(|chunk| Line::from(String::from_iter(chunk))));
        }
        rows.truncate(height);
        rows.push(Line::from(plain(&format!("{}: {}", choice.node, choice.name))).bold());
        rows.reverse();
        frame.render_widget(Paragraph::new(rows), area);
    }
}

fn table(
    rows: Vec<Row<'static>>,
    header: impl IntoIterator<Item = &'static str>,
    widths: impl IntoIterator<Item = Constraint>,
) -> Table<'static> {
    Table::new(rows, widths)
        .header(Row::new(header).bold())
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed())
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::*;

    fn shown(screen: &mut Screen, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame)).unwrap();
        terminal.backend().buffer().content().iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn one_bad_node_of_a_hundred_is_found_at_any_size() {
        let node = |number: u8| NodeView {
            is_healthy: number != 77,
            note: (number == 77).then(|| "\x1b[2Jthe port is closed".to_owned()),
            ..NodeView::new(&format!("wk{number}"), &Host::Ip([10, 0, 0, number].into()), Some(Role::Worker), None)
        };
        let mut screen = Screen::new(Overview { nodes: (1..=100).map(node).collect(), ..Overview::default() });
        let first = shown(&mut screen, 80, 24);
        assert!(
            first.contains("99/100 nodes healthy") && first.contains("1/100") && !first.contains("wk77"),
            "{first}"
        );

        for key in [KeyCode::Char('p'), KeyCode::End, KeyCode::Enter, KeyCode::Char('l')] {
            screen.press(key.into());
            let page = shown(&mut screen, 80, 24);
            assert!(page.contains("wk77") && !page.contains("wk1 ") && !page.contains('\x1b'), "{page}");
            for (width, height) in [(0, 0), (1, 1), (10, 8), (300, 200)] {
                shown(&mut screen, width, height);
            }
        }
        assert_eq!(screen.log_choice().map(|choice| choice.name), Some("kernel".to_owned()));
    }
}
