//! The attributes that an experiment declares, and their numbers.

use smallvec::SmallVec;

use crate::base::{AttributeNo, Attributes, Error, Id, Result, check_length, limits, require};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttributeNames {
    /// Every name that has been declared, in the order of their numbers.
    known: Vec<Id>,
    declared: Vec<AttributeNo>,
}

impl AttributeNames {
    /// Those of the `declared` names that are not `known` get the next numbers.
    pub fn new(mut known: Vec<Id>, declared: &[Id]) -> Result<Self> {
        let mut number = |name: &Id| {
            let index = known.iter().position(|own| own == name).unwrap_or_else(|| {
                known.push(name.clone());
                known.len() - 1
            });
            require(index < limits::ATTRIBUTE_NAMES, "attributes", || {
                format!("an experiment can have {} names in all its life", limits::ATTRIBUTE_NAMES)
            })?;
            Ok(AttributeNo(index as u8))
        };
        Ok(Self { declared: declared.iter().map(&mut number).collect::<Result<_>>()?, known })
    }

    pub fn known(&self) -> &[Id] {
        &self.known
    }

    pub fn numbers(&self) -> &[AttributeNo] {
        &self.declared
    }

    pub fn name(&self, number: AttributeNo) -> &str {
        self.known.get(usize::from(number.0)).map_or("", Id::as_str)
    }

    pub fn declared(&self) -> impl Iterator<Item = (AttributeNo, &str)> {
        self.declared.iter().map(|&number| (number, self.name(number)))
    }

    /// The declared ones among a caller's names and values. An empty value is a missing one.
    pub fn select(&self, given: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)]) -> Result<Attributes> {
        let mut selected = SmallVec::<[_; limits::ATTRIBUTES]>::new();
        for (number, name) in self.declared() {
            // The last byte tells most names apart, and sooner than comparing them whole.
            let is_it = |own: &[u8]| own.last() == name.as_bytes().last() && own == name.as_bytes();
            let found = given.iter().rfind(|pair| is_it(pair.0.as_ref()));
            if let Some(value) = found.map(|pair| pair.1.as_ref()).filter(|value| !value.is_empty())
            {
                check_value(name, value)?;
                selected.push((number, value));
            }
        }
        Ok(Attributes::new(selected))
    }

    /// The attributes to slice a report by, all of which must be declared.
    pub fn filter_by<'a>(
        &self,
        wanted: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) -> Result<Attributes> {
        let numbered = |(name, value): (&String, &'a String)| {
            let (number, _) = self.declared().find(|own| own.1 == name).ok_or_else(|| {
                let names = self.declared().map(|own| own.1).collect::<Vec<_>>().join(", ");
                Error::invalid(
                    "attributes",
                    format!("the experiment does not declare {name:.64?}; it has [{names}]"),
                )
            })?;
            check_value(name, value.as_bytes()).map(|()| (number, value.as_bytes()))
        };
        let mut pairs = wanted.into_iter().map(numbered).collect::<Result<Vec<_>>>()?;
        pairs.sort_by_key(|pair| pair.0.0);
        Ok(Attributes::new(pairs))
    }

    pub fn to_text<C: FromIterator<(String, String)>>(&self, attributes: &Attributes) -> C {
        let text =
            |(number, value)| (self.name(number).into(), String::from_utf8_lossy(value).into());
        attributes.iter().map(text).collect()
    }
}

fn check_value(name: &str, value: &[u8]) -> Result<()> {
    if value.is_ascii() && value.len() <= limits::ATTRIBUTE_BYTES {
        return Ok(());
    }
    let field = format!("attributes.{name}");
    let text = str::from_utf8(value).map_err(|_| Error::invalid(&field, "is not UTF-8"))?;
    check_length(&field, text, limits::ATTRIBUTE_BYTES)
}
