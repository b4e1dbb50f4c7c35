//! Which client's command is running, for the rare cases in which the module API does not say. It reads every client.

use crate::host::{Ctx, Value};

/// A property, as CLIENT LIST names it, of the client that is in the middle of one of `commands`: only then does a
/// client hold arguments. None if there is no such client, or several that differ.
pub fn client_property(ctx: &Ctx, commands: &[&str], property: &str) -> Option<Vec<u8>> {
    let reply = ctx.ask(c"client", &[b"list"]).ok()?;
    let Value::Bytes(list) = reply.value() else { return None };
    find(list, commands, property).map(<[u8]>::to_vec)
}

fn find<'a>(list: &'a [u8], commands: &[&str], property: &str) -> Option<&'a [u8]> {
    let mut values = list.split(|&byte| byte == b'\n').filter_map(|line| {
        let get = |name: &str| {
            line.split(|&byte| byte == b' ').find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
        };
        let command = get("cmd")?;
        (commands.iter().any(|name| name.as_bytes() == command) && get("argv-mem")? != b"0").then(|| get(property))?
    });
    let value = values.next()?;
    values.all(|other| other == value).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn finds_the_one_client_that_holds_arguments() {
        let list =
            b"name=db=9 db=1 argv-mem=0 cmd=copy\nname= db=2 argv-mem=7 cmd=copy\nname= db=3 argv-mem=4 cmd=exec\n";
        assert_eq!(find(list, &["copy"], "db"), Some(&b"2"[..]));
        assert_eq!(find(list, &["copy", "exec"], "db"), None);
        assert_eq!(find(list, &["eval"], "db"), None);
    }
}
