//! Lua 5.1 patterns. Lua's own matcher can backtrack for hours or overflow the stack, and nothing can interrupt it.

use std::ops::Range;

use mlua::{Error, Result};

use super::budget::Budget;

const MAX_CAPTURES: usize = 32;
const MAX_DEPTH: usize = 200;
const STEPS_PER_CHECK: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Capture {
    Open(usize),
    Closed(usize, usize),
    Position(usize),
}

pub(super) struct Found {
    pub span: Range<usize>,
    pub captures: Vec<Capture>,
}

pub(super) struct Matcher<'a> {
    text: &'a [u8],
    pattern: &'a [u8],
    budget: &'a Budget,
    captures: Vec<Capture>,
    steps: usize,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(text: &'a [u8], pattern: &'a [u8], budget: &'a Budget) -> Self {
        Self { text, pattern, budget, captures: Vec::new(), steps: 0 }
    }

    /// The first match at or after `from`. In `gmatch`, a leading `^` is no anchor.
    pub(super) fn find(&mut self, from: usize, may_anchor: bool) -> Result<Option<Found>> {
        let anchored = self.pattern.strip_prefix(b"^").filter(|_| may_anchor);
        let last = if anchored.is_some() { from } else { self.text.len() };
        for start in from..=last {
            if let Some(end) = self.rest(start, anchored.unwrap_or(self.pattern), 0)? {
                return Ok(Some(Found { span: start..end, captures: std::mem::take(&mut self.captures) }));
            }
        }
        Ok(None)
    }

    /// The same, with no byte of the pattern special.
    pub(super) fn find_literal(&mut self, from: usize) -> Result<Option<Found>> {
        for start in from..=self.text.len() {
            if let Some(end) = self.literal(start, self.pattern)? {
                return Ok(Some(Found { span: start..end, captures: Vec::new() }));
            }
        }
        Ok(None)
    }

    /// Where a match of `pattern` that starts at `at` ends.
    fn rest(&mut self, mut at: usize, mut pattern: &[u8], depth: usize) -> Result<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(malformed("it is too complex"));
        }
        loop {
            self.spend(1)?;
            let (next, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest, depth),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest, depth),
                [b')', rest @ ..] => return self.close(at, rest, depth),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'f', b'[', ..] => {
                    let (set, rest) = split_class(&pattern[2..])?;
                    self.spend(set.len())?;
                    let byte = |at: Option<usize>| at.and_then(|at| self.text.get(at)).copied().unwrap_or(0);
                    ((!admits(set, byte(at.checked_sub(1))) && admits(set, byte(Some(at)))).then_some(at), rest)
                }
                [b'%', b'b' | b'f', ..] => return Err(malformed("%b needs two characters, and %f a set")),
                [b'%', digit @ b'0'..=b'9', rest @ ..] => {
                    let capture = digit.checked_sub(b'1').and_then(|index| self.captures.get(usize::from(index)));
                    match capture {
                        Some(&Capture::Closed(start, end)) => (self.literal(at, &self.text[start..end])?, rest),
                        Some(Capture::Position(_)) => return Ok(None),
                        _ => return Err(malformed("it refers to a capture that is not there")),
                    }
                }
                _ => match split_class(pattern)? {
                    (class, [how @ (b'*' | b'+' | b'-' | b'?'), rest @ ..]) => {
                        return self.repeat(at, class, *how, rest, depth);
                    }
                    (class, rest) => (self.is_in(at, class)?.then_some(at + 1), rest),
                },
            };
            let Some(next) = next else { return Ok(None) };
            (at, pattern) = (next, rest);
        }
    }

    fn repeat(&mut self, at: usize, class: &[u8], how: u8, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let mut end = at;
        if how == b'-' {
            loop {
                let found = self.rest(end, rest, depth + 1)?;
                if found.is_some() || !self.is_in(end, class)? {
                    return Ok(found);
                }
                end += 1;
            }
        }
        while (how != b'?' || end == at) && self.is_in(end, class)? {
            end += 1;
        }
        for end in (at + usize::from(how == b'+')..=end).rev() {
            if let found @ Some(_) = self.rest(end, rest, depth + 1)? {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        if self.captures.len() >= MAX_CAPTURES {
            return Err(malformed("it has too many captures"));
        }
        self.captures.push(capture);
        let found = self.rest(at, rest, depth + 1)?;
        if found.is_none() {
            self.captures.pop();
        }
        Ok(found)
    }

    fn close(&mut self, at: usize, rest: &[u8], depth: usize) -> Result<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or_else(|| malformed("a ) closes nothing"))?;
        self.captures[index] = Capture::Closed(start, at);
        let found = self.rest(at, rest, depth + 1)?;
        if found.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(found)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        if self.text.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut unclosed = 1;
        for (place, &byte) in self.text.iter().enumerate().skip(at + 1) {
            self.spend(1)?;
            unclosed += if byte == close { -1 } else { i64::from(byte == open) };
            if unclosed == 0 {
                return Ok(Some(place + 1));
            }
        }
        Ok(None)
    }

    fn literal(&mut self, at: usize, bytes: &[u8]) -> Result<Option<usize>> {
        self.spend(1 + bytes.len() / 64)?;
        Ok(self.text[at..].starts_with(bytes).then_some(at + bytes.len()))
    }

    fn is_in(&mut self, at: usize, class: &[u8]) -> Result<bool> {
        self.spend(class.len())?;
        Ok(self.text.get(at).is_some_and(|byte| admits(class, *byte)))
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.steps = 0;
        self.budget.check()
    }
}

/// Splits off what matches one byte: a character, an escape or a set.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%', ..] => 2,
        [b'[', ..] => {
            // The first member of a set may be a `]`.
            let first = if pattern.get(1) == Some(&b'^') { 2 } else { 1 };
            let mut at = first;
            while let Some(&byte) = pattern.get(at).filter(|byte| at == first || **byte != b']') {
                at += if byte == b'%' { 2 } else { 1 };
            }
            at + 1
        }
        _ => 1,
    };
    pattern.split_at_checked(length).ok_or_else(|| malformed("it ends inside a set or after a %"))
}

fn admits(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => escape_admits(*name, byte),
        [b'[', b'^', members @ .., b']'] => !set_admits(members, byte),
        [b'[', members @ .., b']'] => set_admits(members, byte),
        literal => literal == [byte],
    }
}

fn set_admits(mut members: &[u8], byte: u8) -> bool {
    loop {
        let (is_member, rest) = match members {
            [] => return false,
            [b'%', name, rest @ ..] => (escape_admits(*name, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_member {
            return true;
        }
        members = rest;
    }
}

fn escape_admits(name: u8, byte: u8) -> bool {
    let is_member = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => byte.is_ascii_whitespace() || byte == 0x0b,
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    is_member != name.is_ascii_uppercase()
}

fn malformed(why: &str) -> Error {
    Error::runtime(format!("malformed pattern: {why}"))
}
