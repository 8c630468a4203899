//! Charts as SVG, for the dashboard and for files. They take their text colour from the page.

use maud::{Markup, html};

const WIDTH: f64 = 480.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = 216.0;
const LEGEND_TOP: f64 = BOTTOM + 58.0;

/// How many characters fit in a third of the legend, and in a whole line of it.
const SHORT_NAME: usize = 16;
const LEGEND_LINE: usize = 52;
/// Okabe and Ito's colours, which stay apart for colour-blind readers. Dashes tell lines apart too.
const COLOURS: [&str; 6] = ["#0b7fc2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];
const DASHES: [&str; 6] = ["none", "7 3", "2 3", "10 3 2 3", "4 4", "12 4"];
/// More series than this could not be told apart.
pub const MOST_SERIES: usize = COLOURS.len();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    Number,
    /// From 0, whatever the data.
    Amount,
    Percent,
    /// From 0 to 100%.
    Share,
    Log,
    /// Milliseconds since 1970.
    Time,
    /// Heights that mean nothing in themselves.
    Bare,
}

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
    pub is_dots: bool,
    /// Picks its colour and its dashes. By default its place does.
    pub style: Option<usize>,
}

impl Series {
    pub fn line(name: impl Into<String>, points: impl IntoIterator<Item = (f64, f64)>) -> Self {
        Self {
            name: name.into(),
            points: points.into_iter().collect(),
            is_dots: false,
            style: None,
        }
    }
}

pub struct Chart<'a> {
    /// What it shows, for those who cannot see it.
    pub title: &'a str,
    pub x: (&'a str, Scale),
    pub y: (&'a str, Scale),
    pub series: Vec<Series>,
}

struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
}

impl Axis {
    fn new(scale: Scale, values: impl Iterator<Item = f64>) -> Self {
        let (low, high) =
            values.fold((f64::MAX, f64::MIN), |(low, high), v| (low.min(v), high.max(v)));
        let (low, high) = match scale {
            Scale::Share => (0.0, 1.0),
            _ if low > high => (1.0, 10.0),
            Scale::Amount | Scale::Bare => (0.0, high * 1.05),
            _ => (low, high),
        };
        Self { scale, low, high: if high > low { high } else { low + 1.0 } }
    }

    /// From 0 to 1.
    fn place(&self, value: f64) -> f64 {
        let warp = |value: f64| if self.scale == Scale::Log { value.ln() } else { value };
        (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low))
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let span = self.high - self.low;
        let multiples = |step: f64| {
            let first = (self.low / step).ceil();
            (0..8).map(move |i| (first + f64::from(i)) * step).filter(|&tick| tick <= self.high)
        };
        let power = 10f64.powf((span / 5.0).log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|m| m * power)
            .find(|step| span / step <= 5.5)
            .unwrap_or(10.0 * power);
        let number = |value: f64, step: f64| match value {
            1e6.. if step >= 1e6 => format!("{}M", value / 1e6),
            1e3.. if step >= 1e3 => format!("{}k", value / 1e3),
            _ => format!("{value:.*}", (-step.log10() - 1e-9).ceil().max(0.0) as usize),
        };
        match self.scale {
            Scale::Bare => Vec::new(),
            Scale::Number | Scale::Amount => {
                multiples(step).map(|tick| (tick, number(tick, step))).collect()
            }
            Scale::Percent | Scale::Share => multiples(step)
                .map(|tick| (tick, number(tick * 100.0, step * 100.0) + "%"))
                .collect(),
            Scale::Log => {
                let powers = (0..19).map(|power| 10f64.powi(power));
                powers
                    .filter(|tick| (self.low..=self.high).contains(tick))
                    .map(|tick| (tick, number(tick, tick)))
                    .collect()
            }
            Scale::Time => {
                let seconds =
                    [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3_600.0, 10_800.0, 21_600.0, 86_400.0];
                let step = seconds.into_iter().map(|s| s * 1e3).find(|step| span / step <= 5.0);
                let step = step.unwrap_or((span / 4.0 / 864e5).ceil() * 864e5);
                let format = if step < 60e3 {
                    "%H:%M:%S"
                } else if step < 864e5 {
                    "%H:%M"
                } else {
                    "%-d %b"
                };
                let label = |tick: f64| {
                    jiff::Timestamp::from_millisecond(tick as i64)
                        .map(|t| t.strftime(format).to_string())
                };
                multiples(step).map(|tick| (tick, label(tick).unwrap_or_default())).collect()
            }
        }
    }
}

impl Chart<'_> {
    pub fn svg(&self) -> Markup {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let across = Axis::new(self.x.1, points().map(|point| point.0));
        let up = Axis::new(self.y.1, points().map(|point| point.1));
        let x = |value: f64| ((LEFT + (RIGHT - LEFT) * across.place(value)) * 10.0).round() / 10.0;
        let y = |value: f64| ((BOTTOM - (BOTTOM - TOP) * up.place(value)) * 10.0).round() / 10.0;
        let path = |series: &Series| -> String {
            let step = |(i, point): (usize, &(f64, f64))| match (x(point.0), y(point.1)) {
                (x, y) if series.is_dots || i == 0 => format!("M{x} {y}h0"),
                (x, y) => format!("L{x} {y}"),
            };
            series.points.iter().enumerate().map(step).collect()
        };
        let columns = if self.series.iter().all(|series| series.name.chars().count() <= SHORT_NAME)
        {
            3
        } else {
            1
        };
        let names: Vec<Vec<String>> =
            self.series.iter().map(|series| wrapped(&series.name)).collect();
        let lines_above = |i: usize| names[..i].iter().map(Vec::len).sum::<usize>();
        let height = LEGEND_TOP + 18.0 * lines_above(names.len()).div_ceil(columns) as f64 - 8.0;
        html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (WIDTH) " " (height) } role="img"
                font-family="system-ui, sans-serif" font-size="13" fill="currentColor" {
                title { (self.title) }
                text x="0" y="13" opacity="0.75" { (self.y.0) }
                text x=((LEFT + RIGHT) / 2.0) y=(BOTTOM + 36.0) text-anchor="middle" opacity="0.75" { (self.x.0) }
                @for (tick, label) in up.ticks() {
                    path d={ "M" (LEFT) " " (y(tick)) "H" (RIGHT) } stroke="currentColor" opacity="0.12" {}
                    text x=(LEFT - 6.0) y=(y(tick) + 4.0) text-anchor="end" { (label) }
                }
                path d={ "M" (LEFT) " " (BOTTOM) "H" (RIGHT) } stroke="currentColor" opacity="0.5" {}
                @for (tick, label) in across.ticks() {
                    path d={ "M" (x(tick)) " " (BOTTOM) "v4" } stroke="currentColor" opacity="0.5" {}
                    text x=(x(tick)) y=(BOTTOM + 18.0) text-anchor="middle" { (label) }
                }
                @for (i, series) in self.series.iter().take(MOST_SERIES).enumerate() {
                    @let (left, line) = (8.0 + 158.0 * (i % columns) as f64, LEGEND_TOP + 18.0 * (lines_above(i) / columns) as f64);
                    @let style = series.style.unwrap_or(i);
                    @let is_dots = series.is_dots || series.points.len() == 1;
                    g fill="none" stroke=(COLOURS[style % MOST_SERIES]) stroke-width=(if is_dots { 5 } else { 2 })
                        stroke-linecap=[is_dots.then_some("round")] stroke-linejoin="round"
                        stroke-dasharray=[(!is_dots).then_some(DASHES[(style + style / MOST_SERIES) % MOST_SERIES])] {
                        path d=(path(series)) opacity=[series.is_dots.then_some(0.55)] {}
                        path d={ "M" (left) " " (line - 4.0) (if is_dots { "m12 0h0" } else { "h24" }) } {}
                    }
                    text { @for (part, below) in names[i].iter().zip(0..) { tspan x=(left + 30.0) y=(line + 18.0 * f64::from(below)) { (part) } } }
                }
            }
        }
    }
}

fn wrapped(name: &str) -> Vec<String> {
    name.chars().collect::<Vec<_>>().chunks(LEGEND_LINE).map(String::from_iter).collect()
}
