//! JSON Pointers (RFC 6901).

use crate::json::Raw;

pub struct Pointer(Vec<String>);

impl Pointer {
    pub fn parse(spelling: &str) -> Option<Self> {
        let steps = spelling.strip_prefix('/')?.split('/');
        let steps = Vec::from_iter(steps.map(|it| it.replace("~1", "/").replace("~0", "~")));
        (steps.len() <= 16).then_some(Self(steps))
    }

    /// Of members with the same name the last counts, as it does at the gateway.
    pub fn find<'r>(&self, record: Raw<'r>) -> Option<Raw<'r>> {
        self.0.iter().try_fold(record, |parent, step| {
            let mut cursor = parent.cursor();
            if cursor.enter(b'[') {
                let mut elements = std::iter::from_fn(|| cursor.more().then(|| cursor.value()));
                return elements.nth(step.parse().ok()?);
            }
            cursor.enter(b'{').then_some(())?;
            let members =
                std::iter::from_fn(|| cursor.more().then(|| (cursor.name(), cursor.value())));
            let named = members.filter(|(name, _)| **name == *step.as_bytes());
            named.last().map(|(_, value)| value)
        })
    }
}
