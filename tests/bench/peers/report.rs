//! Markdown tables of figures, and the verdict on each target.

use crate::{
    arena::{KIB, MIB},
    contenders::Contender,
};

/// One contender's result in one row.
#[derive(Clone, Copy)]
pub(crate) enum Figure {
    Whole(f64),
    /// From the part of the script that ran before the time cap.
    Capped(f64),
    /// The time cap came before any result.
    TooSlow,
    NoRoom,
    /// Not measured in this row.
    Absent,
    /// One figure over another, with two decimals in any table.
    Ratio(f64),
}

/// Each contender's name and figure.
pub(crate) struct Row(pub(crate) Vec<(&'static str, Figure)>);

impl Row {
    /// The contender's figure, if it ran and finished.
    pub(crate) fn get(&self, name: &str) -> Option<f64> {
        self.0.iter().find_map(|&(other, figure)| match figure {
            Figure::Whole(value) if other == name => Some(value),
            _ => None,
        })
    }

    /// The least figure of those contenders that had room, if all the others finished.
    pub(crate) fn least(&self, names: &[&str]) -> Option<f64> {
        let with_room = names.iter().filter(|name| !self.had_no_room(name));
        let figures: Option<Vec<f64>> = with_room.map(|name| self.get(name)).collect();
        figures?.into_iter().reduce(f64::min)
    }

    /// Each column's mean over `rows`, of which there is at least one.
    #[cfg(unix)]
    pub(crate) fn geometric_mean(rows: &[Self]) -> Self {
        let mean = |&(name, _): &(&'static str, _)| {
            let product: Option<f64> = rows.iter().map(|row| row.get(name)).product();
            let mean = product.map(|it| it.powf(1.0 / rows.len() as f64));
            (name, mean.map_or(Figure::NoRoom, Figure::Whole))
        };
        Self(rows[0].0.iter().map(mean).collect())
    }

    /// Whether the contender ran, and was refused memory.
    pub(crate) fn had_no_room(&self, name: &str) -> bool {
        (self.0.iter()).any(|&(other, figure)| other == name && matches!(figure, Figure::NoRoom))
    }
}

/// A table with a column for each contender. Rows are printed as they are measured.
pub(crate) struct Table {
    decimals: usize,
    /// Of each column of figures.
    widths: Vec<usize>,
    capped: bool,
}

const LABEL_WIDTH: usize = 36;
const FIGURE_WIDTH: usize = 11;

impl Table {
    /// Prints the head, with `unit` above the rows' labels.
    pub(crate) fn start<'a>(
        unit: &str,
        decimals: usize,
        columns: impl IntoIterator<Item = &'a Contender>,
    ) -> Self {
        Self::with_columns(unit, decimals, columns.into_iter().map(|it| it.name))
    }

    /// The same, for columns that have only a name.
    pub(crate) fn with_columns<'a>(
        unit: &str,
        decimals: usize,
        names: impl Iterator<Item = &'a str>,
    ) -> Self {
        let names: Vec<String> = names.map(String::from).collect();
        let width = |name: &String| name.chars().count().max(FIGURE_WIDTH);
        let table = Self {
            decimals,
            widths: names.iter().map(width).collect(),
            capped: false,
        };
        let rule = |width: &usize| format!("{}:", "-".repeat(width - 1));
        let rules: Vec<String> = table.widths.iter().map(rule).collect();
        table.print_line(unit, &names);
        table.print_line(&"-".repeat(LABEL_WIDTH), &rules);
        table
    }

    pub(crate) fn row(&mut self, label: &str, row: &Row) {
        let decimals = self.decimals;
        let cell = |&(_, figure): &(_, Figure)| match figure {
            Figure::Whole(value) => format!("{value:.decimals$}"),
            Figure::Capped(value) => format!("{value:.0}†"),
            Figure::TooSlow => "†".into(),
            Figure::NoRoom => "no room".into(),
            Figure::Absent => "-".into(),
            Figure::Ratio(value) => format!("{value:.2}"),
        };
        let cells: Vec<String> = row.0.iter().map(cell).collect();
        self.capped |= cells.iter().any(|cell| cell.ends_with('†'));
        self.print_line(label, &cells);
    }

    pub(crate) fn finish(self) {
        if self.capped {
            println!("\n† Cut short by the time cap.");
        }
        println!();
    }

    fn print_line(&self, label: &str, cells: &[String]) {
        let cells = cells.iter().zip(&self.widths);
        let cells = cells.map(|(cell, &width)| format!(" {cell:>width$} |"));
        println!("| {label:LABEL_WIDTH$} |{}", cells.collect::<String>());
    }
}

/// A heap's size, for a label.
pub(crate) fn size(bytes: usize) -> String {
    match bytes % MIB {
        0 => format!("{} MiB", bytes / MIB),
        _ => format!("{} KiB", bytes / KIB),
    }
}

/// What a measurement has to be.
#[derive(Clone, Copy)]
pub(crate) enum Bound {
    AtLeast(f64),
    Above(f64),
    AtMost(f64),
    Below(f64),
}

/// The verdicts so far, as lines of a table.
pub(crate) struct Targets {
    lines: Vec<String>,
    missed: usize,
}

impl Targets {
    pub(crate) fn new() -> Self {
        Self {
            lines: Vec::new(),
            missed: 0,
        }
    }

    /// Holds `measured` against `bound`. It is `None` if a contender that it needs did not run.
    pub(crate) fn judge(&mut self, what: &str, unit: &str, bound: Bound, measured: Option<f64>) {
        let Some(measured) = measured else { return };
        let (words, limit, met) = match bound {
            Bound::AtLeast(limit) => ("at least", limit, measured >= limit),
            Bound::Above(limit) => ("above", limit, measured > limit),
            Bound::AtMost(limit) => ("at most", limit, measured <= limit),
            Bound::Below(limit) => ("below", limit, measured < limit),
        };
        let measured = (measured * 100.0).round() / 100.0;
        let verdict = if met { "met" } else { "MISSED" };
        self.missed += usize::from(!met);
        self.lines.push(format!(
            "| {what} | {words} {limit}{unit} | {measured}{unit} | {verdict} |"
        ));
    }

    pub(crate) fn print(self) {
        if self.lines.is_empty() {
            return;
        }
        println!("### Targets\n\n| What | Target | Measured | Verdict |\n|---|---|--:|---|");
        println!("{}\n", self.lines.join("\n"));
        let all = self.lines.len();
        println!("{} of {all} met.", all - self.missed);
    }
}
