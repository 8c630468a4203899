//! Numbers as people read them.

/// With commas between the thousands.
pub fn count(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// Three significant digits, or all the whole ones.
pub fn amount(amount: f64) -> String {
    match amount.abs() {
        0.0 => "0".into(),
        size if size < 1e-4 => format!("{amount:.2e}"),
        size if size < 99.95 => format!("{amount:.*}", (2.0 - size.log10().floor()) as usize),
        size => format!("{}{}", if amount < 0.0 { "-" } else { "" }, count(size.round() as u64)),
    }
}

pub fn percent(share: f64) -> String {
    format!("{}%", amount(share * 100.0))
}

/// An expected loss, of value or of the rate. One that is next to nothing says so.
pub fn loss(loss: f64, is_value: bool) -> String {
    match (is_value, loss) {
        (_, 0.0) => "0".into(),
        (true, ..1e-4) => "<0.0001".into(),
        (true, _) => amount(loss),
        (false, ..1e-6) => "<0.0001%".into(),
        (false, _) => percent(loss),
    }
}

/// A probability, which never rounds to certainty.
pub fn chance(probability: f64) -> String {
    match probability {
        0.0 | 1.0 => format!("{}%", probability * 100.0),
        ..0.001 => "<0.1%".into(),
        0.999.. => ">99.9%".into(),
        _ => format!("{:.1}%", probability * 100.0),
    }
}

pub fn lift(lift: f64) -> String {
    if lift < 9.995 { format!("{:+.1}%", lift * 100.0) } else { format!("{}x", amount(lift + 1.0)) }
}

pub fn between(figure: fn(f64) -> String, low: f64, high: f64) -> String {
    format!("{} to {}", figure(low), figure(high))
}

pub fn time_left(days: u32) -> String {
    format!("About {} left.", if days == 1 { "a day".into() } else { format!("{days} days") })
}
/// "1 row", or "1,200 rows".
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}
