//! Numbers, whose decimal mark is learned from the file.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{Row, Table};
use crate::base::Result;

/// The mark between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl Decimal {
    fn of(mark: char) -> Self {
        if mark == '.' { Self::Point } else { Self::Comma }
    }

    fn marks(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    fn other(self) -> Self {
        Self::of(self.marks().1)
    }

    fn parse(self, digits: &str) -> Option<f64> {
        let (mark, grouping) = self.marks();
        let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
        // In India groups have two digits, but for the last.
        let is_grouped = whole.rsplit_once(grouping).is_none_or(|(first, last)| {
            let sizes = || first.split(grouping).map(str::len);
            last.len() == 3
                && !first.starts_with('0')
                && sizes().all(|size| (1..=3).contains(&size))
                && sizes().skip(1).all(|size| size >= 2)
        });
        let mut plain: SmallVec<[u8; 32]> =
            whole.bytes().filter(|&byte| byte != grouping as u8).collect();
        plain.extend(
            (whole.len() < digits.len()).then_some(b'.').into_iter().chain(fraction.bytes()),
        );
        str::from_utf8(&plain)
            .ok()?
            .parse()
            .ok()
            .filter(|number: &f64| is_grouped && number.is_finite())
    }
}

fn is_bare(cell: &str) -> bool {
    cell.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
}

/// Without a currency, and without the spaces and apostrophes that group digits.
fn digits(cell: &str) -> Cow<'_, str> {
    if is_bare(cell) {
        return cell.into();
    }
    let is_code =
        |word: &str| word.len() == 3 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    let words = cell.split_whitespace().filter(|word| !is_code(word) || cell.trim() == *word);
    let bare = words.map(|word| {
        word.trim_start_matches(|c: char| c.is_ascii_uppercase() && word.contains(['$', '¥']))
    });
    bare.flat_map(str::chars).filter(|c| !"$€£¥￥₹₩₽₺₪'’".contains(*c)).collect()
}

/// "0.40" of "auto: 0.40" and of "0.40 (enhanced)".
fn without_remark(cell: &str) -> &str {
    if is_bare(cell) {
        return cell;
    }
    cell.rsplit(':').next().and_then(|rest| rest.split('(').next()).unwrap_or(cell).trim()
}

/// Reads a table's counts.
pub struct Numbers {
    /// By column.
    decimals: Vec<Option<Decimal>>,
}

impl Numbers {
    /// A cell that can be read in only one way settles its column, and then the columns without
    /// such a cell. In the `whole` columns, "1,393" is no fraction.
    pub fn learn(table: &Table<'_>, whole: &[usize], stated: Option<Decimal>) -> Result<Self> {
        let (mut sure, mut likely) = (vec![stated; table.width()], vec![None; table.width()]);
        table.each(|row| {
            for &column in &table.counts {
                if sure[column].is_some()
                    || !row.raw(column).bytes().any(|byte| byte == b'.' || byte == b',')
                {
                    continue;
                }
                let digits = digits(without_remark(row.text(column)).trim_end_matches('%'));
                match [Decimal::Point, Decimal::Comma].map(|decimal| decimal.parse(&digits)) {
                    [Some(_), None] => sure[column] = Some(Decimal::Point),
                    [None, Some(_)] => sure[column] = Some(Decimal::Comma),
                    [Some(point), Some(comma)] if whole.contains(&column) => {
                        let grouped = if point > comma { Decimal::Point } else { Decimal::Comma };
                        let is_round = point.min(comma).fract() == 0.0;
                        *(if is_round { &mut likely[column] } else { &mut sure[column] }) =
                            Some(grouped);
                    }
                    _ => {}
                }
            }
            Ok(())
        })?;
        let agreed = |found: &[Option<Decimal>]| {
            let first = found.iter().flatten().next().copied();
            first.filter(|first| !found.contains(&Some(first.other())))
        };
        let usual = agreed(&sure)
            .or((table.separator == b',').then_some(Decimal::Point))
            .or(agreed(&likely));
        Ok(Self { decimals: sure.into_iter().map(|decimal| decimal.or(usual)).collect() })
    }

    /// An empty cell is 0.
    pub fn read_signed(&self, row: &Row<'_>, column: usize) -> Result<f64> {
        self.parse(row, column, row.text(column))
    }

    fn parse(&self, row: &Row<'_>, column: usize, cell: &str) -> Result<f64> {
        let decimal = self.decimals[column];
        // Most cells are bare digits, or have a point that is known to be the decimal mark.
        let is_plain = decimal == Some(Decimal::Point) || !cell.contains('.');
        let number = match cell.parse::<f64>() {
            Ok(number) if is_plain && number.is_finite() => Some(number),
            _ if cell.is_empty() => Some(0.0),
            _ => {
                let digits = digits(cell);
                let number = decimal.unwrap_or(Decimal::Point).parse(&digits);
                if number.is_some() && decimal.is_none() && digits.contains(['.', ',']) {
                    return Err(row.refuse(column, format!("{cell:?} may have a decimal mark or a thousands mark; say which with --decimal point or --decimal comma")));
                }
                number
            }
        };
        number.ok_or_else(|| row.refuse(column, format!("{cell:.60?} is not a number")))
    }

    fn bounded(row: &Row<'_>, column: usize, number: f64) -> Result<f64> {
        let fault =
            || row.refuse(column, format!("{:.60} is negative or too large", row.text(column)));
        (0.0..=1e30).contains(&number).then_some(number.abs()).ok_or_else(fault)
    }

    /// None is negative.
    pub fn read(&self, row: &Row<'_>, column: usize) -> Result<f64> {
        Self::bounded(row, column, self.read_signed(row, column)?)
    }

    /// An amount that may have a remark beside it. `None` if it is 0, or there is only the remark.
    pub fn read_price(&self, row: &Row<'_>, column: usize) -> Result<Option<f64>> {
        let cell =
            Some(without_remark(row.text(column))).filter(|cell| cell.contains(char::is_numeric));
        Ok(Some(Self::bounded(row, column, self.parse(row, column, cell.unwrap_or_default())?)?)
            .filter(|&price| price > 0.0))
    }

    /// A number, or a percentage.
    pub fn read_share(&self, row: &Row<'_>, column: usize) -> Result<f64> {
        let cell = row.text(column);
        let (cell, scale) =
            cell.strip_suffix('%').map_or((cell, 1.0), |digits| (digits.trim_end(), 100.0));
        Self::bounded(row, column, self.parse(row, column, cell)? / scale)
    }

    /// A number, or a word for yes or no.
    pub fn read_flag_or_number(&self, row: &Row<'_>, column: usize) -> Result<f64> {
        super::cell::flag(row.text(column))
            .map_or_else(|| self.read(row, column), |flag| Ok(flag.into()))
    }

    pub fn read_whole(&self, row: &Row<'_>, column: usize) -> Result<u64> {
        let number = self.read(row, column)?;
        let fault =
            || row.refuse(column, format!("{:.60} is not a whole number", row.text(column)));
        (number.fract() == 0.0).then_some(number as u64).ok_or_else(fault)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn read(text: &str) -> Result<Vec<(f64, f64)>> {
        let table = Table::find(text, &[&["n"], &["x"]])?.with_columns(vec![0], vec![1, 2]);
        let numbers = Numbers::learn(&table, &[1], None)?;
        let mut rows = Vec::new();
        table.each(|row| {
            rows.push((numbers.read(row, 1)?, numbers.read(row, 2)?));
            Ok(())
        })?;
        Ok(rows)
    }

    #[test]
    fn a_mark_that_could_mean_either_is_refused_with_its_line() {
        let error = read("k;n;x\r\n\r\na;5;1.125\r\n").unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains("--decimal"), "{error}");
        assert_eq!(read("k;n;x\na;1.393;1.125\n").unwrap(), [(1393.0, 1125.0)]);
        assert_eq!(read("k;n;x\na;5;1.125\nb;6;0.5\n").unwrap(), [(5.0, 1.125), (6.0, 0.5)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_locale_gives_the_same_numbers(
            count in 0u64..10_000_000_000,
            cents in 0u64..100_000_000_000,
            (grouping, mark) in prop::sample::select(vec![("", "."), (",", "."), (".", ","), ("\u{a0}", ","), ("'", ".")]),
            currency in prop::sample::select(vec!["", "$", "EUR "]),
        ) {
            let grouped = |number: u64| crate::figures::count(number).replace(',', grouping);
            let text = format!("k\tn\tx\na\t{}\t{currency}{}{mark}{:02}\n", grouped(count), grouped(cents / 100), cents % 100);
            prop_assert_eq!(read(&text).unwrap(), [(count as f64, cents as f64 / 100.0)]);
        }

        #[test]
        fn no_text_makes_the_reader_fail_badly(text in "(k,n,x\n)?[0-9a.,;\"\r\n é-]{0,60}") {
            for (count, value) in read(&text).unwrap_or_default() {
                prop_assert!(count >= 0.0 && value >= 0.0);
            }
        }
    }
}
