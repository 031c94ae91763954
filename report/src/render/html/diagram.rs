//! Lanes of boxes in logical time, as SVG.
//!
//! A trace has no clock. Each box stands as far left as the constraints on it allow, and a constraint that
//! contradicts earlier ones is dropped.

use maud::{Markup, html};

const TITLE_WIDTH: i32 = 128;
const BOX_HEIGHT: i32 = 32;
const BAR_HEIGHT: i32 = 9;
const BAND_HEIGHT: i32 = 20;
const LANE_GAP: i32 = 34;
const GAP: i32 = 6;
/// Of the boxes' monospace font, rounded up.
const CHAR_WIDTH: i32 = 7;
const MAX_BARS_DEEP: usize = 6;

#[derive(Default)]
pub struct Diagram {
    /// Each with a title and a subtitle.
    pub lanes: Vec<[String; 2]>,
    /// A lane's are in its order.
    pub items: Vec<Item>,
    pub bars: Vec<Bar>,
    pub bands: Vec<Band>,
    pub links: Vec<(usize, usize, Link)>,
    /// The second starts at least so far after the first.
    constraints: Vec<(usize, usize, i32)>,
    xs: Vec<i32>,
}

#[derive(Default)]
pub struct Item {
    pub lane: usize,
    pub class: &'static str,
    pub lines: [String; 2],
    pub tip: String,
    /// Positions in the finding's sites.
    pub marks: Vec<usize>,
}

/// An operation in flight, under the lane of the item that starts it.
pub struct Bar {
    pub from: usize,
    pub to: Option<usize>,
    pub is_hot: bool,
}

/// The phases of a barrier.
pub struct Band {
    pub title: [String; 2],
    /// The items that use it, each with the phase that it finds.
    pub uses: Vec<(usize, u32)>,
    pub hot: Option<u32>,
}

#[derive(Clone, Copy)]
pub enum Link {
    /// The two at fault, and what they lack.
    Pair(&'static str),
    /// They pass one barrier.
    Meeting,
    /// The second waits for the first.
    Order,
}

impl Item {
    pub fn gap(lane: usize, count: String) -> Self {
        Self { lane, class: "gap", lines: ["···".into(), count], ..Self::default() }
    }

    fn width(&self) -> i32 {
        let chars = self.lines.iter().map(|line| line.chars().count()).max().unwrap_or(0) as i32;
        (CHAR_WIDTH * chars + 8).max(16 * self.marks.len() as i32)
    }
}

impl Diagram {
    /// Puts each lane's items one after another. Other constraints come after this.
    pub fn line_up(&mut self) {
        self.xs = vec![0; self.items.len()];
        let mut last = vec![None; self.lanes.len()];
        for index in 0..self.items.len() {
            last[self.items[index].lane].replace(index).inspect(|&before| self.follow(before, index));
        }
    }

    /// Has `later` start once `earlier` has ended.
    pub fn follow(&mut self, earlier: usize, later: usize) {
        self.constrain(&[(earlier, later, self.items[earlier].width() + GAP)]);
    }

    /// Has `later` start after `earlier` does.
    pub fn trail(&mut self, earlier: usize, later: usize) {
        self.constrain(&[(earlier, later, 3 * GAP)]);
    }

    /// Puts the middle of one above that of the other, if that can be.
    pub fn align(&mut self, a: usize, b: usize) -> bool {
        let shift = (self.items[a].width() - self.items[b].width()) / 2;
        self.constrain(&[(a, b, shift), (b, a, -shift)])
    }

    /// Bellman and Ford's search for longest paths, which ends unless there is a contradiction.
    fn constrain(&mut self, new: &[(usize, usize, i32)]) -> bool {
        let mut xs = self.xs.clone();
        for _ in 0..=self.items.len() {
            let mut moved = false;
            for &(from, to, distance) in new.iter().chain(&self.constraints) {
                moved |= xs[to] < xs[from] + distance;
                xs[to] = xs[to].max(xs[from] + distance);
            }
            if !moved {
                self.xs = xs;
                self.constraints.extend(new);
                return true;
            }
        }
        false
    }

    fn left(&self, item: usize) -> i32 {
        TITLE_WIDTH + self.xs[item]
    }

    fn middle(&self, item: usize) -> i32 {
        self.left(item) + self.items[item].width() / 2
    }

    /// Each bar that has room, with its row under its lane and its two ends.
    fn stack_bars(&self, end: i32) -> Vec<(&Bar, i32, [i32; 2])> {
        let mut bars: Vec<&Bar> = self.bars.iter().collect();
        bars.sort_by_key(|bar| (!bar.is_hot, self.left(bar.from)));
        let mut placed = Vec::<(&Bar, i32, [i32; 2])>::new();
        for bar in bars {
            let start = self.left(bar.from);
            let stop = bar.to.map_or(end, |to| self.left(to) + self.items[to].width()).max(start + 2 * GAP);
            let is_free = |row: &i32| {
                let rivals =
                    placed.iter().filter(|it| self.items[it.0.from].lane == self.items[bar.from].lane);
                rivals.filter(|it| it.1 == *row).all(|it| it.2[1] < start || stop < it.2[0])
            };
            if let Some(row) = (0..MAX_BARS_DEEP as i32).find(is_free) {
                placed.push((bar, row, [start, stop]));
            }
        }
        placed
    }

    pub fn render(&self, description: &str) -> Markup {
        let ends = (0..self.items.len()).map(|item| self.left(item) + self.items[item].width());
        let end = ends.max().unwrap_or(0).max(TITLE_WIDTH + 400) + 2 * GAP;
        let bars = self.stack_bars(end);
        let (mut tops, mut bottom) = (Vec::new(), LANE_GAP);
        for lane in 0..self.lanes.len() {
            let depth =
                bars.iter().filter(|bar| self.items[bar.0.from].lane == lane).map(|bar| bar.1 + 1).max();
            tops.push(bottom);
            bottom += BOX_HEIGHT + depth.unwrap_or(0) * BAR_HEIGHT + LANE_GAP;
        }
        let height = bottom - LANE_GAP / 2 + self.bands.len() as i32 * (BAND_HEIGHT + 2 * GAP);
        let top = |item: usize| tops[self.items[item].lane];
        let title = |lines: &[String; 2], y: i32| {
            html! { text.title x="0" y=(y) { (lines[0]) } text.subtitle x="0" y=(y + 13) { (lines[1]) } }
        };
        html! {
            div.scroll {
                svg role="img" aria-label=(description) viewBox={ "0 0 " (end + 2) " " (height) }
                    style={ "max-width:" (end + 2) "px;min-width:" (end * 7 / 10) "px" } {
                    @for (lines, &y) in self.lanes.iter().zip(&tops) {
                        g.lane {
                            (title(lines, y + 14))
                            line.track x1=(TITLE_WIDTH - GAP) x2=(end) y1=(y + BOX_HEIGHT / 2) y2=(y + BOX_HEIGHT / 2) {}
                        }
                    }
                    @for (band, row) in self.bands.iter().zip(0..) {
                        @let y = bottom - LANE_GAP / 2 + row * (BAND_HEIGHT + 2 * GAP);
                        g.band { (title(&band.title, y + 8)) (self.band(band, y, end, top)) }
                    }
                    @for &(bar, row, [start, stop]) in &bars {
                        @let y = top(bar.from) + BOX_HEIGHT + 3 + row * BAR_HEIGHT;
                        path.flight.hot[bar.is_hot] d={
                            "M" (start) " " (y) "H" (stop) (if bar.to.is_some() { "v6" } else { "l2 3l-2 3" }) "H" (start) "z"
                        } {
                            title { "In flight until " (if bar.to.is_some() { "the wait that covers it" } else { "after all that is drawn" }) }
                        }
                    }
                    @for &(from, to, link) in &self.links { (self.link([from, to], link, top)) }
                    @for index in 0..self.items.len() { (self.item(index, top(index))) }
                }
            }
        }
    }

    fn item(&self, index: usize, y: i32) -> Markup {
        let (item, x, middle) = (&self.items[index], self.left(index), self.middle(index));
        html! {
            g.item.(item.class).marked[!item.marks.is_empty()] {
                @if !item.tip.is_empty() { title { (item.tip) } }
                rect x=(x) y=(y) width=(item.width()) height=(BOX_HEIGHT) rx="4" {}
                text x=(middle) y=(y + if item.lines[1].is_empty() { 20 } else { 14 }) { (item.lines[0]) }
                text.small x=(middle) y=(y + 26) { (item.lines[1]) }
                @for (&mark, place) in item.marks.iter().zip(0..) {
                    circle.main[mark == 0] cx=(x + 3 + 17 * place) cy=(y - 3) r="8" {}
                    text.number x=(x + 3 + 17 * place) y=(y + 1) { (mark + 1) }
                }
            }
        }
    }

    /// A phase is drawn from the first item that finds the barrier in it.
    fn band(&self, band: &Band, y: i32, end: i32, top: impl Fn(usize) -> i32) -> Markup {
        let mut starts: Vec<(i32, u32)> =
            band.uses.iter().map(|&(item, phase)| (self.left(item), phase)).collect();
        starts.sort_unstable();
        starts.dedup_by(|later, earlier| later.1 == earlier.1);
        let stops = starts.iter().skip(1).map(|next| next.0).chain([end]);
        html! {
            @for (&(start, phase), stop) in starts.iter().zip(stops) {
                g.phase.hot[band.hot == Some(phase)] {
                    title { "Phase " (phase) " is open" }
                    rect x=(start) y=(y) width=((stop - start - 2).max(2)) height=(BAND_HEIGHT) rx="3" {}
                    text x=((start + stop) / 2) y=(y + 14) { @if stop - start > 72 { "phase " } (phase) }
                }
            }
            @for &(item, _) in &band.uses {
                line.tie x1=(self.middle(item)) x2=(self.middle(item)) y1=(top(item) + BOX_HEIGHT) y2=(y) {}
            }
        }
    }

    fn link(&self, ends: [usize; 2], link: Link, top: impl Fn(usize) -> i32) -> Markup {
        let ([x1, x2], [top1, top2]) = (ends.map(|end| self.middle(end)), ends.map(&top));
        let (y1, y2) = (
            top1 + if top1 < top2 { BOX_HEIGHT } else { 0 },
            top2 + if top2 < top1 { BOX_HEIGHT } else { 0 },
        );
        // Within a lane it is an arch. Between lanes it turns just above the lower one, clear of any bars.
        let turn = top1.max(top2) - 21;
        let path = format!("M{x1} {y1}V{turn}H{x2}V{y2}");
        html! {
            @match link {
                Link::Meeting => path.meeting d=(path) {},
                Link::Order => { path.order d=(path) {} circle.order cx=(x2) cy=(y2) r="4" {} },
                Link::Pair(words) => g.pair {
                    @let (width, x) = (CHAR_WIDTH * words.len() as i32 + 10, (x1 + x2) / 2);
                    @let x = if (x1 - x2).abs() < width + 30 && top1 != top2 { x1.max(x2) + width / 2 + 4 } else { x };
                    path d=(path) {}
                    rect x=(x - width / 2) y=(turn - 8) width=(width) height="16" rx="8" {}
                    text x=(x) y=(turn + 4) { (words) }
                },
            }
        }
    }
}
