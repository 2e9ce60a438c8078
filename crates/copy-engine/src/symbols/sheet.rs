//! A symbol map as a CSV file, read as spreadsheets save it and as people type it.

use std::collections::{BTreeMap, BTreeSet};

use cfleet_ctrader_cli::Symbol;
use cfleet_types::{Invalid, MIB, escape_formula};
use rust_decimal::Decimal;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::Rules;
use crate::rules::{LARGEST_FACTOR, MAX_SYMBOLS, is_factor};

const HEADER: [&str; 3] = ["Source", "Destination", "VolumeMultiplier"];
/// What each column may be called, in small letters alone. `Symbol` or `Name` may come before or after.
const TITLES: [&[&str]; 3] = [
    &["source", "from", "master", "lead", "leader", "provider"],
    &["destination", "to", "target", "slave", "follow", "follower", "receiver"],
    &["volumemultiplier", "multiplier"],
];
/// The separators are tried in this order. A comma comes last, since it may be a decimal one.
const SEPARATORS: [u8; 4] = *b"\t;|,";

/// One row of a [`Sheet`].
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mapping {
    /// The source's name for the symbol.
    pub source: Symbol,
    /// The destination's name for it.
    pub destination: Symbol,
    /// The factor on the size of its copies, which is 1 if the row has none.
    #[serde(serialize_with = "as_number")]
    pub volume_multiplier: Decimal,
}

/// Writes a JSON number with the decimal's exact digits.
fn as_number<S: Serializer>(number: &Decimal, serializer: S) -> Result<S::Ok, S::Error> {
    RawValue::from_string(number.to_string()).map_err(serde::ser::Error::custom)?.serialize(serializer)
}

/// The `symbolMap` and the `symbolMultipliers` of a destination, as one table.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sheet(pub Vec<Mapping>);

/// A line of the file that has something in it.
#[derive(Clone)]
struct Row {
    /// The row's number as a spreadsheet or an editor shows it.
    number: usize,
    cells: Vec<String>,
}

/// How a file's rows are to be read.
struct Layout {
    separator: u8,
    /// Where the source, the destination and the multiplier are, in that order.
    columns: [Option<usize>; 3],
    /// The columns that have some other title, such as a comment.
    others: BTreeSet<usize>,
}

impl Sheet {
    /// The size of the largest file that is read, in bytes.
    pub const MAX_LEN: usize = MIB / 2;

    /// Returns a row for each symbol that the rules map or multiply.
    pub fn of(rules: &Rules) -> Self {
        let sources = BTreeSet::from_iter(rules.symbol_map.keys().chain(rules.symbol_multipliers.keys()));
        let mapping = |source: &Symbol| Mapping {
            source: source.clone(),
            destination: rules.symbol_map.get(source).unwrap_or(source).clone(),
            volume_multiplier: rules.symbol_multipliers.get(source).copied().unwrap_or(Decimal::ONE),
        };
        Self(sources.into_iter().map(mapping).collect())
    }

    /// Returns the rules with this table in place of their map and their multipliers.
    pub fn over(self, rules: Rules) -> Rules {
        let multiplied = self.0.iter().filter(|mapping| mapping.volume_multiplier != Decimal::ONE);
        Rules {
            symbol_multipliers: multiplied
                .map(|mapping| (mapping.source.clone(), mapping.volume_multiplier))
                .collect(),
            symbol_map: self.0.into_iter().map(|mapping| (mapping.source, mapping.destination)).collect(),
            ..rules
        }
    }

    /// Writes the table as CSV with a header. A name that looks like a formula is escaped.
    pub fn to_file(&self) -> Vec<u8> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let rows = self.0.iter().map(|Mapping { source, destination, volume_multiplier }| {
            [source.to_string(), destination.to_string(), volume_multiplier.to_string()].map(escape_formula)
        });
        let written =
            [HEADER.map(str::to_owned)].into_iter().chain(rows).try_for_each(|row| csv.write_record(row));
        written.ok().and(csv.into_inner().ok()).expect("a Vec takes any write")
    }

    /// Reads a file in UTF-8 or UTF-16, with or without a header. What is ambiguous is an error that names its row.
    pub fn parse(file: &[u8]) -> Result<Self, Invalid> {
        if file.len() > Self::MAX_LEN {
            return Err(Invalid(format!("the file is larger than {} KiB", Self::MAX_LEN / 1024)));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        if text.contains('\0') {
            return Err(Invalid("the file is not text; save it as CSV".into()));
        }
        let (layout, rows) = find_table(&text)?;
        if rows.len() > MAX_SYMBOLS {
            return Err(Invalid(format!("the limit is {MAX_SYMBOLS} rows")));
        }
        let mut mappings = Vec::new();
        let mut seen = BTreeMap::new();
        for row in rows.iter().filter(|row| Layout::in_header(row, layout.separator).is_none()) {
            let in_row = |problem: String| Invalid(format!("row {}: {problem}", row.number));
            if row.has_a_title() && layout.others.is_empty() {
                return Err(in_row("it looks like a header, and lacks Source or Destination".into()));
            }
            let mapping = layout.read(row).map_err(in_row)?;
            let meaning = (mapping.destination.as_str().to_uppercase(), mapping.volume_multiplier);
            match seen.entry(mapping.source.as_str().to_uppercase()).or_insert((row.number, meaning.clone()))
            {
                (first, _) if *first == row.number => mappings.push(mapping),
                (_, earlier) if *earlier == meaning => {}
                (first, _) => {
                    return Err(in_row(format!("{} is mapped otherwise in row {first}", mapping.source)));
                }
            }
        }
        Ok(Self(mappings))
    }
}

/// Returns the layout and the rows under the header. Without a header, all rows count, in the columns' usual order.
fn find_table(text: &str) -> Result<(Layout, Vec<Row>), Invalid> {
    let tables = SEPARATORS.map(|separator| (separator, rows(text, separator)));
    for (separator, rows) in &tables {
        for (index, row) in rows.iter().enumerate() {
            if let Some(layout) = Layout::in_header(row, *separator) {
                return Ok((layout, rows[index + 1..].to_vec()));
            }
        }
    }

    let is_split = |rows: &[Row]| rows.first().is_some_and(|row| row.cells.len() > 1);
    let Some((separator, rows)) = tables.iter().find(|(_, rows)| is_split(rows)) else {
        let header = HEADER.join(",");
        return Err(match tables[0].1.first() {
            Some(row) => {
                Invalid(format!("row {}: it is not a mapping, and no row is the header {header}", row.number))
            }
            None => Invalid("the file is empty".into()),
        });
    };
    if let [first, second, ..] = &rows[..]
        && first.is_words()
        && !first.has_a_title()
        && !second.is_words()
    {
        let header = HEADER.join(",");
        return Err(Invalid(format!(
            "row {}: it may be a header with other titles; if so, replace it with {header}, and if not, put that \
             above it",
            first.number
        )));
    }
    let layout = Layout { separator: *separator, columns: [0, 1, 2].map(Some), others: BTreeSet::new() };
    Ok((layout, rows.clone()))
}

/// Returns the rows that have anything in them. A row is one line, so a stray quote cannot swallow the next.
fn rows(text: &str, separator: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).buffer_capacity(256);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let row = |(number, line): (usize, &str)| {
        let record = reader.from_reader(line.as_bytes()).into_records().next()?.ok()?;
        let cells = Vec::from_iter(record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()));
        cells.iter().any(|cell| !cell.is_empty()).then_some(Row { number, cells })
    };
    let is_content = |(_, line): &(_, &str)| !line.trim().is_empty() && !line.starts_with("sep=");
    (1..).zip(lines).filter(is_content).take(2 * MAX_SYMBOLS).filter_map(row).collect()
}

impl Row {
    /// Returns the cells in the form in which they are compared with [`TITLES`].
    fn titles(&self) -> Vec<String> {
        let title = |cell: &String| {
            let letters: String = cell.to_lowercase().chars().filter(char::is_ascii_alphabetic).collect();
            let rest = letters.replace("symbol", "").replace("name", "");
            if rest.is_empty() { letters } else { rest }
        };
        self.cells.iter().map(title).collect()
    }

    fn has_a_title(&self) -> bool {
        self.titles().iter().take(2).any(|title| TITLES.concat().contains(&title.as_str()))
    }

    /// Whether its first two cells are written as words are, which symbols seldom are.
    fn is_words(&self) -> bool {
        let is_word = |cell: &String| {
            cell.chars().nth(1).is_some_and(char::is_lowercase)
                && cell.chars().all(|c| c.is_alphabetic() || " _".contains(c))
        };
        self.cells.iter().take(2).all(is_word)
    }
}

impl Layout {
    /// Returns the layout that the row describes, if it is a header.
    fn in_header(row: &Row, separator: u8) -> Option<Self> {
        let titles = row.titles();
        let columns = TITLES.map(|names| titles.iter().position(|title| names.contains(&title.as_str())));
        let is_other =
            |index: &usize| !titles[*index].is_empty() && !TITLES.concat().contains(&titles[*index].as_str());
        if columns[0].is_none() || columns[1].is_none() {
            return None;
        }
        Some(Self { separator, columns, others: (0..titles.len()).filter(is_other).collect() })
    }

    fn read(&self, row: &Row) -> Result<Mapping, String> {
        let [source, destination, multiplier] = self
            .columns
            .map(|column| column.and_then(|index| row.cells.get(index)).map_or("", String::as_str));
        // A number in a column that is not understood may be meant as the multiplier.
        let is_stray = |(index, cell): &(usize, &String)| {
            if self.others.contains(index) {
                self.columns[2].is_none() && cell.replace(',', ".").parse::<Decimal>().is_ok()
            } else {
                !cell.is_empty() && !self.columns.contains(&Some(*index))
            }
        };
        if let Some((index, cell)) = row.cells.iter().enumerate().find(is_stray) {
            return Err(format!(
                "`{cell}` is in column {}, which is none of {}; a decimal comma needs quotes if commas separate \
                 the columns",
                index + 1,
                HEADER.join(", ")
            ));
        }
        Ok(Mapping {
            source: symbol(source, "source")?,
            destination: symbol(destination, "destination")?,
            volume_multiplier: if multiplier.is_empty() { Decimal::ONE } else { self.number(multiplier)? },
        })
    }

    fn number(&self, cell: &str) -> Result<Decimal, String> {
        // Where semicolons separate the columns, a point may separate thousands.
        let marks: &[char] = if self.separator == b';' { &[',', '.'] } else { &[','] };
        let may_be_thousands =
            |(whole, rest): (&str, &str)| rest.len() == 3 && !whole.trim_start_matches('0').is_empty();
        if cell.split_once(marks).is_some_and(may_be_thousands) {
            return Err(format!(
                "the multiplier `{cell}` may have decimals or thousands; write it with more or fewer digits"
            ));
        }
        let number = cell.replace(',', ".");
        let number = Decimal::from_str_exact(&number).or_else(|_| Decimal::from_scientific(&number));
        let number = number.ok().filter(|number| is_factor(*number)).map(|number| number.normalize());
        number.ok_or_else(|| {
            format!("the multiplier `{cell}` is not a number above 0 and at most {LARGEST_FACTOR}")
        })
    }
}

fn symbol(cell: &str, column: &str) -> Result<Symbol, String> {
    match cell.strip_prefix('\'').unwrap_or(cell) {
        "" => Err(format!("it has no {column}")),
        name if name.contains(char::REPLACEMENT_CHARACTER) => {
            Err(format!("its {column} is not UTF-8; save the file as UTF-8"))
        }
        name => name.parse().map_err(|problem| format!("its {column}: {problem}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "Source,Destination,VolumeMultiplier\nEURUSD,EURUSD.r,1\nXAUUSD,GOLD,0.5\n";

    #[test]
    fn a_file_as_people_have_it_reads_as_a_clean_one() {
        let utf16 = [0xfeff]
            .into_iter()
            .chain(CLEAN.replace(',', "\t").encode_utf16())
            .flat_map(u16::to_le_bytes)
            .collect();
        let texts = [
            "\u{feff}sep=;\r\nMy map, 2025;;\r\n\r\nSOURCE;destination;Volume Multiplier;\r\n\
             EURUSD;EURUSD.r;;\r\n;;;\r\nXAUUSD;GOLD;0,50;\r\n",
            "Note,Multiplier,To,From\r\"a, b\",1.0,EURUSD.r,EURUSD\r7,\"0,5\",GOLD,XAUUSD\r,1,eurusd.r,eurusd",
            " EURUSD , \"EURUSD.r\"\n\nXAUUSD, GOLD, .5",
            ",Source,Destination,VolumeMultiplier\n,EURUSD,EURUSD.r\n,XAUUSD,GOLD,5E-01",
        ];
        let latin = [b"W\xe4hrungen\n", CLEAN.as_bytes()].concat();
        for file in texts.map(Vec::from).into_iter().chain([utf16, latin]) {
            let read = Sheet::parse(&file).map(|sheet| String::from_utf8(sheet.to_file()).unwrap());
            assert_eq!(read.as_deref(), Ok(CLEAN), "{}", String::from_utf8_lossy(&file));
        }
    }

    #[test]
    fn an_ambiguous_file_names_its_row_and_cause() {
        for (rest, problem) in [
            ("US30,DJ30,0,5", "row 4: `5` is in column 4"),
            ("US30,DJ30,\"1,000\"", "row 4: the multiplier `1,000` may have decimals or thousands"),
            ("\nxauusd,GOLD,2", "row 5: xauusd is mapped otherwise in row 3"),
            ("US30,,2", "row 4: it has no destination"),
            ("US30,DJ30,50%", "row 4: the multiplier `50%` is not a number"),
            ("US30,DJ30,0", "row 4: the multiplier `0` is not a number above 0"),
        ] {
            let found = Sheet::parse(format!("{CLEAN}{rest}").as_bytes()).unwrap_err().0;
            assert!(found.starts_with(problem), "{found}");
        }
        assert!(
            Sheet::parse(b"Source,Destination,Factor\nA,B,2")
                .unwrap_err()
                .0
                .starts_with("row 2: `2` is in column 3")
        );
    }

    #[test]
    fn a_header_with_other_titles_is_never_taken_for_a_mapping() {
        assert_eq!(Sheet::parse(b"Leader symbol,FollowerName\nXAUUSD,GOLD").unwrap().0.len(), 1);
        assert!(
            Sheet::parse(b"Quelle,Ziel\nXAUUSD,GOLD").unwrap_err().0.starts_with("row 1: it may be a header")
        );
    }

    #[test]
    fn half_a_header_is_no_mapping() {
        assert!(Sheet::parse(b"Destination,VolumeMultiplier\nA,2").unwrap_err().0.contains("lacks Source"));
    }

    #[test]
    fn a_name_like_a_formula_is_written_as_text_and_read_back() {
        let sheet = Sheet::parse(b"=A,+B").unwrap();
        assert!(sheet.to_file().ends_with(b"'=A,'+B,1\n") && Sheet::parse(&sheet.to_file()) == Ok(sheet));
    }
}
