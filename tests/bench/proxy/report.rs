//! The figures as a Markdown table, and their ratios as a chart.

use std::path::Path;

pub struct Row {
    pub name: String,
    pub unit: &'static str,
    pub python: Option<f64>,
    pub direct: Option<f64>,
    pub agent: f64,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// Than simplyblock's proxy.
    TimesMore(f64),
    TimesLess(f64),
    ShareOfDirect(f64),
    AboveDirect(f64),
    /// At most so many times the direct socket's figure.
    TimesDirect(f64),
    AtMost(f64),
    /// At least so many times the agent's figure in the row above.
    TimesOwn(f64, f64),
    /// No more than such a figure.
    NoWorseThan(f64),
}

pub struct Report {
    spdk: String,
    /// Name, ratio to simplyblock's proxy, and the ratio aimed at.
    bars: Vec<(String, f64, f64)>,
    missed: usize,
}

impl Row {
    pub fn new(name: &str, unit: &'static str, agent: f64) -> Self {
        Self { name: name.into(), unit, python: None, direct: None, agent }
    }

    fn show(&self, figure: Option<f64>) -> String {
        figure
            .map(|figure| format!("{figure:.*}{}", usize::from(figure < 100.0), self.unit))
            .unwrap_or_default()
    }
}

impl Report {
    pub fn new(spdk: String) -> Self {
        println!("Measured on {spdk}.\n");
        println!(
            "| | simplyblock's proxy | Direct socket | spdk-agent | Result (target) |\n|---|---|---|---|---|"
        );
        Self { spdk, bars: Vec::new(), missed: 0 }
    }

    pub fn add(&mut self, row: Row, targets: &[Target]) {
        let verdicts: Vec<_> = targets.iter().map(|target| self.judge(&row, *target)).collect();
        let [python, direct, agent] =
            [row.python, row.direct, Some(row.agent)].map(|figure| row.show(figure));
        println!("| {} | {python} | {direct} | {agent} | {} |", row.name, verdicts.join("; "));
    }

    fn judge(&mut self, row: &Row, target: Target) -> String {
        let (agent, python, direct) =
            (row.agent, row.python.unwrap_or(f64::NAN), row.direct.unwrap_or(f64::NAN));
        let mut times = |ratio: f64, aim: f64, word| {
            self.bars.push((row.name.clone(), ratio, aim));
            (ratio >= aim, format!("{ratio:.1} times{word} ({aim})"))
        };
        let (is_met, text) = match target {
            Target::TimesMore(aim) => times(agent / python, aim, ""),
            Target::TimesLess(aim) => times(python / agent, aim, " lower"),
            Target::ShareOfDirect(aim) => (
                agent / direct >= aim,
                format!("{:.0}% of direct ({:.0}%)", agent / direct * 100.0, aim * 100.0),
            ),
            Target::AboveDirect(aim) => {
                (agent - direct <= aim, format!("{:+.2}{} ({aim})", agent - direct, row.unit))
            }
            Target::TimesDirect(aim) => {
                (agent / direct <= aim, format!("{:.1} times direct ({aim})", agent / direct))
            }
            Target::TimesOwn(aim, own) => {
                (agent / own >= aim, format!("{:.2} times the row above ({aim})", agent / own))
            }
            Target::NoWorseThan(own) => {
                (agent <= own, format!("{:+.2}{} on the row above (0)", agent - own, row.unit))
            }
            Target::AtMost(aim) => (agent <= aim, format!("(at most {})", row.show(Some(aim)))),
        };
        self.missed += usize::from(!is_met);
        if is_met { text } else { format!("{text} **missed**") }
    }

    pub fn publish(self, is_complete: bool) {
        println!("\nTargets missed: {}.", self.missed);
        if !is_complete {
            return;
        }
        let chart = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
        std::fs::write(&chart, self.chart()).expect("write the chart");
        println!("The chart is {}", chart.display());
    }

    fn chart(&self) -> String {
        const LEFT: f64 = 270.0;
        let scale =
            400.0 / self.bars.iter().map(|(_, ratio, aim)| ratio.max(*aim)).fold(1.0, f64::max);
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="22" font-weight="bold">Times better than simplyblock's proxy, on {}. The tick is the target.</text>
"##,
            50 + 30 * self.bars.len(),
            self.spdk,
        );
        for (index, (name, ratio, aim)) in self.bars.iter().enumerate() {
            let (top, width, tick) = (40 + 30 * index, ratio * scale, LEFT + aim * scale);
            svg += &format!(
                r##"<g transform="translate(0 {top})"><text x="260" y="15" text-anchor="end">{name}</text><rect x="{LEFT}" width="{width:.0}" height="20" fill="#4c8ac9"/><rect x="{tick:.0}" y="-3" width="2" height="26"/><text x="{:.0}" y="15">{ratio:.1}×</text></g>
"##,
                (LEFT + width).max(tick) + 8.0,
            );
        }
        svg + "</svg>\n"
    }
}
