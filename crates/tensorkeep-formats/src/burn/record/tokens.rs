//! MessagePack and JSON, one value at a time. Unlike a serde parser, it can step over data and come back to it.

use std::io::{BufRead, Seek, SeekFrom};

use tensorkeep_core::{
    base::{Budget, ErrorKind, Result, malformed},
    io::{Cursor, Window},
};

use crate::containers::message_pack::{Item, next_item};

/// Far longer than any number that a JSON writer prints.
const LONGEST_WORD: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Syntax {
    MessagePack,
    Json,
}

#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
}

pub(super) enum Token {
    Scalar(Scalar),
    /// Still to be read, with [`Tokens::text`].
    Text(Window),
    Bytes(Window),
    List(Items),
    Map(Items),
}

/// How to tell where an open list or map ends.
#[derive(Clone, Copy)]
pub(super) enum Items {
    Counted(u32),
    Until { closer: u8, started: bool },
}

pub(super) struct Tokens {
    file: Window,
    syntax: Syntax,
    cursor: Cursor,
    word: Vec<u8>,
}

impl Tokens {
    pub(super) fn new(file: &Window, syntax: Syntax) -> Self {
        Self { file: file.clone(), syntax, cursor: Cursor::new(file.clone()), word: Vec::new() }
    }

    pub(super) fn position(&self) -> u64 {
        self.cursor.position()
    }

    pub(super) fn seek(&mut self, position: u64) -> Result<()> {
        Ok(self.cursor.seek(SeekFrom::Start(position)).map(drop)?)
    }

    pub(super) fn next(&mut self) -> Result<Token> {
        match self.syntax {
            Syntax::MessagePack => self.next_packed(),
            Syntax::Json => self.next_json(),
        }
    }

    /// Steps to the next item of a list or map, if it has one.
    pub(super) fn has_more(&mut self, items: &mut Items) -> Result<bool> {
        match items {
            Items::Counted(left) => Ok(left.checked_sub(1).map(|fewer| *left = fewer).is_some()),
            Items::Until { closer, .. } if self.peek()? == *closer => self.expect(*closer).map(|()| false),
            Items::Until { started: true, .. } => self.expect(b',').map(|()| true),
            Items::Until { started, .. } => {
                *started = true;
                Ok(true)
            }
        }
    }

    pub(super) fn key(&mut self, budget: &Budget) -> Result<String> {
        let Token::Text(key) = self.next()? else { return self.damaged("a field's name") };
        let key = self.text(&key, budget)?;
        if self.syntax == Syntax::Json {
            self.expect(b':')?;
        }
        Ok(key)
    }

    /// Reads the text token that was the last to be stepped over.
    pub(super) fn text(&mut self, text: &Window, budget: &Budget) -> Result<String> {
        budget.spend(text.len())?;
        self.seek(self.position() - text.len())?;
        let bytes = self.cursor.bytes(text.len())?;
        let text = match self.syntax {
            Syntax::MessagePack => String::from_utf8(bytes).ok(),
            Syntax::Json => serde_json::from_slice(&bytes).ok(),
        };
        text.map_or_else(|| self.damaged("valid text"), Ok)
    }

    pub(super) fn damaged<T>(&self, expected: &str) -> Result<T> {
        Err(malformed!("its Burn record lacks {expected} near byte {}", self.position()))
    }

    fn next_packed(&mut self) -> Result<Token> {
        Ok(match next_item(&mut self.cursor)? {
            Item::Null => Token::Scalar(Scalar::Null),
            Item::Bool(value) => Token::Scalar(Scalar::Bool(value)),
            Item::Int(value) => Token::Scalar(Scalar::Int(value)),
            Item::Float(value) => Token::Scalar(Scalar::Float(value)),
            Item::Text(text) => Token::Text(text),
            Item::Bytes(bytes) => Token::Bytes(bytes),
            Item::List(len) => Token::List(Items::Counted(len)),
            Item::Map(len) => Token::Map(Items::Counted(len)),
            Item::Extension(..) => return self.damaged("a value"),
        })
    }

    fn next_json(&mut self) -> Result<Token> {
        match self.peek()? {
            b'[' => self.expect(b'[').map(|()| Token::List(Items::Until { closer: b']', started: false })),
            b'{' => self.expect(b'{').map(|()| Token::Map(Items::Until { closer: b'}', started: false })),
            b'"' => self.skip_string().map(Token::Text),
            _ => self.word().map(Token::Scalar),
        }
    }

    fn skip_string(&mut self) -> Result<Window> {
        let start = self.position();
        self.expect(b'"')?;
        loop {
            match self.cursor.array()? {
                [b'"'] => return self.file.slice(start, self.position() - start),
                [b'\\'] => self.cursor.array::<1>().map(drop)?,
                _ => {}
            }
        }
    }

    fn word(&mut self) -> Result<Scalar> {
        self.word.clear();
        while let byte @ (b'0'..=b'9' | b'a'..=b'z' | b'E' | b'+' | b'-' | b'.') = self.peek_byte()?
            && self.word.len() < LONGEST_WORD
        {
            self.word.push(byte);
            self.cursor.consume(1);
        }
        let scalar = match str::from_utf8(&self.word).unwrap_or_default() {
            "null" => Some(Scalar::Null),
            word @ ("true" | "false") => Some(Scalar::Bool(word == "true")),
            word => word.parse().map(Scalar::Int).or_else(|_| word.parse().map(Scalar::Float)).ok(),
        };
        scalar.map_or_else(|| self.damaged("a value"), Ok)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek()? != byte {
            return self.damaged(&format!("`{}`", char::from(byte)));
        }
        self.cursor.consume(1);
        Ok(())
    }

    /// The next byte that isn't white space.
    fn peek(&mut self) -> Result<u8> {
        while self.peek_byte()?.is_ascii_whitespace() {
            self.cursor.consume(1);
        }
        self.peek_byte()
    }

    fn peek_byte(&mut self) -> Result<u8> {
        self.cursor.fill_buf()?.first().copied().ok_or_else(|| ErrorKind::Truncated { missing: None }.into())
    }
}
