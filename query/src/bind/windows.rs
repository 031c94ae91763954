//! Window functions. Ranks are counts of rows, and `lag` is a frame of one row.

use anyhow::{Context, Result};
use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType};

use super::calls::Call;
use super::scope::{Block, same};
use crate::errors::refuse;
use crate::plan::{Bound, Frame, Over, Reduce, WindowFunction};
use crate::scalar::casts::cast;
use crate::scalar::kernels::exact;
use crate::scalar::numbers::{add, divide, subtract};
use crate::scalar::{ColumnId, Scalar, Type, logic};

/// A frame may reach this far, which no table does.
const FAR: i128 = 1 << 48;

impl Block<'_, '_> {
    pub fn window(&mut self, call: Call, window: &WindowType) -> Result<Scalar> {
        let spec = self.spelt_out(window)?;
        let over = Over {
            partition: self.expressions(&spec.partition_by)?,
            order: spec.order_by.iter().map(|key| self.sort_key(key)).collect::<Result<_>>()?,
        };
        for input in over.inputs().chain(&call.arguments).chain(&call.keep) {
            logic::comparable(input)?;
            self.before_windows("a window function", input.clone())?;
        }
        let frame = self.frame(spec.window_frame.as_ref())?;
        if call.distinct || !call.order.is_empty() {
            refuse!("a window function cannot have DISTINCT or an ORDER BY among its arguments");
        }

        let mut count = |start, end| {
            self.window_column(
                &over,
                WindowFunction::Reduce(Reduce::Count, Scalar::boolean(true), Frame(start, end)),
            )
        };
        use Bound::{Peers, Rows, Unbounded};
        let one = || Scalar::integer(1);
        match (call.name.as_str(), &call.arguments[..]) {
            ("row_number", []) => Ok(count(Unbounded, Rows(0))),
            ("rank", []) => {
                cast(add(subtract(count(Unbounded, Peers), count(Peers, Peers))?, one())?, &Type::Int64)
            }
            ("percent_rank", []) => {
                let before = subtract(count(Unbounded, Peers), count(Peers, Peers))?;
                let others = subtract(count(Unbounded, Unbounded), one())?;
                logic::case(
                    vec![(logic::is_positive(others.clone())?, divide(before, others)?)],
                    Scalar::double(0.0),
                )
            }
            ("cume_dist", []) => divide(count(Unbounded, Peers), count(Unbounded, Unbounded)),
            ("ntile", [tiles]) => ntile(count(Unbounded, Rows(0)), count(Unbounded, Unbounded), tiles),
            ("lag" | "lead", [value, options @ ..]) if options.len() <= 2 => {
                let distance = options.first().map_or(Ok(1), |distance| rows(distance, -FAR))?;
                let row = Rows(if call.name == "lag" { -distance } else { distance });
                let exists = logic::is_positive(count(row, row))?;
                let found = self.window_column(&over, WindowFunction::Nth(value.clone(), 1, Frame(row, row)));
                match options.get(1) {
                    Some(default) => logic::case(vec![(exists, found)], cast_default(default, value)?),
                    None => Ok(found),
                }
            }
            ("dense_rank", []) => Ok(self.window_column(&over, WindowFunction::DenseRank)),
            ("first_value" | "first", [value]) if call.keep.is_none() => {
                Ok(self.window_column(&over, WindowFunction::Nth(value.clone(), 1, frame)))
            }
            ("last_value" | "last", [value]) if call.keep.is_none() => {
                Ok(self.window_column(&over, WindowFunction::Nth(value.clone(), -1, frame)))
            }
            ("nth_value", [value, place]) => {
                Ok(self.window_column(&over, WindowFunction::Nth(value.clone(), rows(place, 1)?, frame)))
            }
            _ => call.compose(&mut |aggregate| {
                if !matches!(aggregate.function, Reduce::Count | Reduce::Sum | Reduce::Min | Reduce::Max) {
                    refuse!("`{}` cannot be used with OVER", call.name);
                }
                Ok(self.window_column(
                    &over,
                    WindowFunction::Reduce(aggregate.function, aggregate.argument, frame),
                ))
            }),
        }
    }

    fn window_column(&mut self, over: &Over, function: WindowFunction) -> Scalar {
        let fresh = match &function {
            WindowFunction::DenseRank => ColumnId::fresh(),
            WindowFunction::Reduce(reduce, argument, _) => self.result_column(reduce, argument),
            WindowFunction::Nth(argument, ..) => self.binder.column_for(argument).0,
        };
        let place = self.windows.iter().position(|window| window.0 == *over).unwrap_or_else(|| {
            self.windows.push((over.clone(), Vec::new()));
            self.windows.len() - 1
        });
        let (functions, ty) = (&mut self.windows[place].1, function.ty());
        let known = functions.iter().find(|known| known.1 == function).map(|known| known.0);
        if known.is_none() {
            functions.push((fresh, function));
        }
        Scalar::column(known.unwrap_or(fresh), ty)
    }

    /// A window, with the parts that it takes from a named one.
    fn spelt_out(&self, window: &WindowType) -> Result<WindowSpec> {
        let named = |name: &ast::Ident| {
            let found = self.named_windows.iter().find(|window| same(&window.0.value, &name.value));
            match &found.with_context(|| format!("there is no window `{}`", name.value))?.1 {
                NamedWindowExpr::WindowSpec(spec) if spec.window_name.is_none() => Ok(spec.clone()),
                _ => refuse!("a named window cannot name another"),
            }
        };
        let spec = match window {
            WindowType::NamedWindow(name) => return named(name),
            WindowType::WindowSpec(spec) => spec.clone(),
        };
        let Some(base) = spec.window_name.as_ref().map(named).transpose()? else { return Ok(spec) };
        let orders_twice = !spec.order_by.is_empty() && !base.order_by.is_empty();
        if !spec.partition_by.is_empty() || orders_twice || base.window_frame.is_some() {
            refuse!("a window can add only an order or a frame to a named one that has no frame");
        }
        Ok(WindowSpec {
            partition_by: base.partition_by,
            order_by: [base.order_by, spec.order_by].concat(),
            ..spec
        })
    }

    fn frame(&mut self, frame: Option<&ast::WindowFrame>) -> Result<Frame> {
        let Some(frame) = frame else { return Ok(Frame(Bound::Unbounded, Bound::Peers)) };
        let by_rows = frame.units == WindowFrameUnits::Rows;
        let mut bound = |bound: &WindowFrameBound, is_start: bool| {
            Ok(match bound {
                WindowFrameBound::Preceding(None) if is_start => Bound::Unbounded,
                WindowFrameBound::Following(None) if !is_start => Bound::Unbounded,
                WindowFrameBound::CurrentRow if by_rows => Bound::Rows(0),
                WindowFrameBound::CurrentRow => Bound::Peers,
                WindowFrameBound::Preceding(Some(count)) if by_rows => {
                    Bound::Rows(-rows(&self.expression(count)?, 0)?)
                }
                WindowFrameBound::Following(Some(count)) if by_rows => {
                    Bound::Rows(rows(&self.expression(count)?, 0)?)
                }
                _ => refuse!("a frame of {} cannot end at `{bound}`. Count ROWS", frame.units),
            })
        };
        let end = frame.end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        let bounds: [Result<Bound>; 2] = [bound(&frame.start_bound, true), bound(end, false)];
        let [start, end] = bounds;
        Ok(Frame(start?, end?))
    }
}

fn rows(count: &Scalar, least: i128) -> Result<i64> {
    match count.as_integer() {
        Some(count) if (least..=FAR).contains(&count) => Ok(count as i64),
        _ => refuse!("a number of rows in a window must be a constant, and in range"),
    }
}

/// DuckDB converts the default of `lag` to the value's type, and so may round it.
fn cast_default(default: &Scalar, value: &Scalar) -> Result<Scalar> {
    let is_kept = default.ty.is_integer() && value.ty.is_number() && !matches!(value.ty, Type::Decimal(_));
    if !(is_kept || default.ty == value.ty || default.ty == Type::Null || value.ty == Type::Double) {
        refuse!("the default of `lag` or `lead` must have the type of its value");
    }
    Ok(default.clone())
}

/// The first tiles are one row larger than the others.
fn ntile(row: Scalar, all: Scalar, tiles: &Scalar) -> Result<Scalar> {
    let tiles = i128::from(rows(tiles, 1)?);
    exact(format!("ntile {tiles}"), [row, all], Type::Int64, move |[row, all]| {
        let (size, larger) = (all / tiles, all % tiles);
        let in_larger = larger * (size + 1);
        Ok(1 + if row <= in_larger { (row - 1) / (size + 1) } else { larger + (row - 1 - in_larger) / size })
    })
}
