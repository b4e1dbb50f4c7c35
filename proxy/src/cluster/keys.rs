//! Finds a request's keys, by the server's own COMMAND data.

use hashbrown::HashMap;

use crate::resp::{Reply, ReplyExt, Request, UnexpectedReply};
use crate::session::{Word, batch};

/// The first key is enough to route by: the server checks that the others share its slot.
#[derive(Debug, PartialEq, Eq)]
pub enum Keys<'a> {
    None,
    One(&'a [u8]),
    /// There may be more keys than the first.
    Many(&'a [u8]),
    /// Only the server can find them, and it will redirect.
    Hidden,
}

#[derive(Default)]
pub struct KeyTable(HashMap<Vec<u8>, Position>);

/// Indexes count from 0, after the command's name.
enum Position {
    Only(usize),
    From(usize),
    /// The argument at this index says how many keys follow it.
    Counted(usize),
    AfterKeyword(String),
    Subcommands(KeyTable),
    Hidden,
}

impl KeyTable {
    /// From the reply to COMMAND.
    pub fn new(commands: &Reply) -> Result<Self, UnexpectedReply> {
        let mut table = HashMap::new();
        for command in commands.items()? {
            let [name, _, flags, first, last, _, details @ ..] = command.items()? else {
                return Err(UnexpectedReply::Type("a command's description"));
            };
            let name = name.text()?.rsplit('|').next().unwrap_or_default().to_ascii_lowercase();
            let movable = flags.items()?.iter().any(|flag| flag.bytes().is_ok_and(|flag| flag == "movablekeys"));
            let subcommands = details.get(3).map(Self::new).transpose()?.filter(|table| !table.0.is_empty());
            let position = match (subcommands, usize::try_from(first.int()? - 1)) {
                (Some(subcommands), _) => Position::Subcommands(subcommands),
                (_, Ok(index)) if !movable && first == last => Position::Only(index),
                (_, Ok(index)) => Position::From(index),
                // 6.2 has no key specs, and scripts are too common to find by redirect.
                _ if name == "eval" || name == "evalsha" => Position::Counted(1),
                _ if movable => details.get(2).and_then(|specs| from_spec(specs).ok()).unwrap_or(Position::Hidden),
                _ => continue,
            };
            table.insert(name.into_bytes(), position);
        }
        Ok(Self(table))
    }

    #[inline]
    pub fn locate<'a>(&self, request: &Request<'a>) -> Keys<'a> {
        self.locate_under(&Word::new(request.name()), request)
    }

    /// The key of a whole transaction in which every command has that key and no other.
    pub fn sole_key<'a>(&self, transaction: &'a [u8]) -> Option<&'a [u8]> {
        let mut keys = batch::commands(transaction).map(|request| self.locate(&request));
        let Keys::One(key) = keys.next()? else { return None };
        keys.all(|other| other == Keys::One(key)).then_some(key)
    }

    fn locate_under<'a>(&self, name: &Word, request: &Request<'a>) -> Keys<'a> {
        let at = |index, keys: fn(&'a [u8]) -> Keys<'a>| request.argument(index).map_or(Keys::None, keys);
        match self.0.get(name.as_bytes()) {
            None => Keys::None,
            Some(&Position::Only(index)) => at(index, Keys::One),
            Some(&Position::From(index)) if request.argument_count() == index + 1 => at(index, Keys::One),
            Some(&Position::From(index)) => at(index, Keys::Many),
            Some(&Position::Counted(index)) => match request.number(index) {
                Some(1) => at(index + 1, Keys::One),
                Some(2..) => at(index + 1, Keys::Many),
                _ => Keys::None,
            },
            Some(Position::AfterKeyword(keyword)) => {
                let is_keyword = |word: &[u8]| word.eq_ignore_ascii_case(keyword.as_bytes());
                let mut words = request.arguments();
                match words.position(is_keyword) {
                    // The first may be a name, such as a consumer group's.
                    Some(_) if words.any(is_keyword) => Keys::Hidden,
                    found => found.map_or(Keys::None, |index| at(index + 1, Keys::Many)),
                }
            }
            Some(Position::Subcommands(table)) => table.locate_under(&Word::subcommand(request), request),
            Some(Position::Hidden) => Keys::Hidden,
        }
    }
}

fn from_spec(specs: &Reply) -> Result<Position, UnexpectedReply> {
    let Some(spec) = specs.items()?.first() else { return Ok(Position::Hidden) };
    let (begin, find) = (spec.field("begin_search")?, spec.field("find_keys")?);
    let number = |part: &Reply, name| part.field("spec")?.field(name)?.int();
    Ok(match (begin.field("type")?.text()?, find.field("type")?.text()?) {
        ("index", "keynum") if number(find, "keynumidx")? == 0 && number(find, "firstkey")? == 1 => {
            usize::try_from(number(begin, "index")? - 1).map_or(Position::Hidden, Position::Counted)
        }
        ("keyword", "range") => Position::AfterKeyword(begin.field("spec")?.field("keyword")?.text()?.into()),
        _ => Position::Hidden,
    })
}
