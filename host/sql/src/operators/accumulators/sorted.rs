//! The aggregates that keep their values in order: by value for extremes and percentiles, and by time for lists.

use super::details::{Details, Section};
use super::{Accumulator, add_to, count_in};
use crate::exec::entries::Entries;
use crate::exec::map_keys::MapKey;
use crate::exec::{Change, Done, codec};
use crate::plan::aggregates::AggregateFunction;
use crate::value::{Type, Value, json};

/// An approximate percentile rounds its values to this many digits, so that few are distinct.
const SIGNIFICANT_DIGITS: f64 = 4.0;

pub fn change_extreme(
    accumulator: &Accumulator,
    details: &mut Details<'_>,
    extreme: &mut Value,
    value: &Value,
    change: Change,
) -> Done {
    // The extreme is the first entry either way, since a map is quickest to read from its front.
    let key = details.key(Section::Values).with_value(value, accumulator.is_max());
    match details.count(&key, value, change)? {
        Some((0, _)) => accumulator.keep_extreme(extreme, value),
        Some((_, 0)) if value == extreme => {
            let mut rest = Entries::between(details.map, key, details.key(Section::Values).after_prefix()).expecting(1);
            *extreme = details.next(&mut rest, accumulator.argument.is_exact())?.map_or(Value::Null, |(_, next)| next);
        }
        _ => {}
    }
    Ok(())
}

/// Of several equal values, the earliest is the one that is taken back.
pub fn change_sequence(
    details: &mut Details<'_>,
    value: &Value,
    time: &Value,
    change: Change,
    can_retract: bool,
) -> Done {
    let place = MapKey::at(count_in(time));
    let index = details.key_by_identity(Section::Index, value).with(&place);
    let values = details.key(Section::Values).with(&place);
    if change == Change::Insert {
        let arrival = details.cursor.take_element().to_be_bytes();
        details.put(&values.with(&arrival), 1, value)?;
        return if can_retract { details.put(&index.with(&arrival), 1, &Value::Null) } else { Ok(()) };
    }
    let Some(found) = Entries::with_prefix(details.map, index.clone()).first_key(details.cursor)? else {
        return Ok(());
    };
    details.cursor.map_remove(details.map, &values.with(&found[index.len()..]))?;
    details.cursor.map_remove(details.map, &found)
}

pub fn from_sequence(Accumulator { call, argument, .. }: &Accumulator, details: &mut Details<'_>) -> Done<Value> {
    let mut entries = details.values();
    if matches!(call.function, AggregateFunction::First | AggregateFunction::Last) {
        entries = if call.function == AggregateFunction::Last { entries.reversed() } else { entries }.expecting(1);
        return Ok(details.next(&mut entries, argument.is_exact())?.map_or(Value::Null, |(_, value)| value));
    }
    let (open, separator, close) = match &call.function {
        AggregateFunction::Concatenate(separator) => ("", &**separator, ""),
        _ => ("[", ",", "]"),
    };
    let mut text = None;
    while let Some((_, value)) = details.next(&mut entries, argument.is_exact())? {
        let before = if text.is_some() { separator } else { open };
        let text = text.get_or_insert_with(Vec::new);
        text.extend_from_slice(before.as_bytes());
        // A nested value is written as it is, which is also what LISTAGG needs.
        json::write(&value, if open.is_empty() { &Type::Json } else { argument }, text);
    }
    let Some(text) = text else { return Ok(Value::Null) };
    Ok(Value::Text((String::from_utf8(text).map_err(|_| codec::malformed())? + close).into()))
}

/// The totals are the number of values, a pivot, and how many values are below that. The pivot is the last result,
/// so the next is found in a step or two.
pub fn change_percentile(
    Accumulator { call, .. }: &Accumulator,
    details: &mut Details<'_>,
    slots: &mut [Value],
    value: &Value,
    change: Change,
) -> Done {
    let mut number = value.as_double().unwrap_or_default();
    if matches!(call.function, AggregateFunction::Percentile { is_approximate: true, .. }) {
        let places = SIGNIFICANT_DIGITS - 1.0 - number.abs().log10().floor();
        let scale = 10_f64.powf(places.abs());
        let rounded = if places > 0.0 { (number * scale).round() / scale } else { (number / scale).round() * scale };
        number = if rounded.is_finite() { rounded + 0.0 } else { number };
    }
    let value = Value::Double(number);
    if details.count(&details.key(Section::Values).with_value(&value, false), &value, change)?.is_none() {
        return Ok(());
    }
    add_to(&mut slots[0], change.sign());
    match value.compare(&slots[1]) {
        None => slots[1] = value,
        Some(order) if order.is_lt() => add_to(&mut slots[2], change.sign()),
        Some(_) => {}
    }
    Ok(())
}

/// Interpolates between the two nearest values.
pub fn percentile(
    Accumulator { call, .. }: &Accumulator,
    details: &mut Details<'_>,
    slots: &mut [Value],
) -> Done<Value> {
    let AggregateFunction::Percentile { fraction, .. } = call.function else { unreachable!("it has this method") };
    let values = count_in(&slots[0]);
    if values == 0 {
        return Ok(Value::Null);
    }
    let place = fraction * (values - 1) as f64;
    let below = value_at(details, slots, place as i64)?;
    let share = place.fract();
    let above = if share == 0.0 { below } else { value_at(details, slots, place as i64 + 1)? };
    Ok(Value::Double(if below == above { below } else { below * (1.0 - share) + above * share }))
}

/// Moves the pivot to the value that has `rank` others before it.
fn value_at(details: &mut Details<'_>, slots: &mut [Value], rank: i64) -> Done<f64> {
    let all = details.key(Section::Values);
    let pivot = all.clone().with_value(&slots[1], false);
    let mut below = count_in(&slots[2]);
    let is_downwards = rank < below;
    let entries = match is_downwards {
        true => Entries::between(details.map, all, Some(pivot)).reversed(),
        false => Entries::between(details.map, pivot, all.after_prefix()),
    };
    let mut entries = entries.expecting(2);
    loop {
        let (count, value) = details.next(&mut entries, false)?.ok_or_else(codec::malformed)?;
        below -= if is_downwards { count } else { 0 };
        if (below..below + count).contains(&rank) {
            slots[2] = Value::Int(below);
            slots[1] = value;
            return slots[1].as_double().ok_or_else(codec::malformed);
        }
        below += if is_downwards { 0 } else { count };
    }
}
