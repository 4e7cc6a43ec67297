//! A file as protobuf's buffer. Each tensor is read straight into memory of its own, so the whole is never held twice.

use std::fs::File;
use std::io::{self, Read};

use prost::bytes::{Buf, Bytes};

const CHUNK: usize = 64 << 10;

/// A buffer cannot fail. So after an error this gives zeros, which no message starts with, and keeps the error.
pub struct Stream {
    file: File,
    chunk: Vec<u8>,
    /// How much of the chunk is taken, and how much of the file comes after it.
    taken: usize,
    unread: usize,
    error: Option<io::Error>,
}

impl Stream {
    pub fn new(file: File, len: usize) -> Self {
        let mut stream = Self { file, chunk: Vec::new(), taken: 0, unread: len, error: None };
        stream.advance(0);
        stream
    }

    pub fn into_error(self) -> Option<io::Error> {
        self.error
    }
}

/// Appends exactly `len` bytes. Unlike `Vec`, it gives an error where there is no memory.
pub fn read_more(file: &mut File, len: usize, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.try_reserve_exact(len)?;
    let read = file.take(len as u64).read_to_end(bytes)?;
    if read == len { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

impl Buf for Stream {
    fn remaining(&self) -> usize {
        self.chunk.len() - self.taken + self.unread
    }

    fn chunk(&self) -> &[u8] {
        &self.chunk[self.taken..]
    }

    fn advance(&mut self, count: usize) {
        self.taken += count;
        while self.taken >= self.chunk.len() && self.unread > 0 {
            let len = self.unread.min(CHUNK);
            (self.taken, self.unread) = (self.taken - self.chunk.len(), self.unread - len);
            self.chunk.clear();
            if self.error.is_none() {
                self.error = read_more(&mut self.file, len, &mut self.chunk).err();
            }
            self.chunk.resize(len, 0);
        }
    }

    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        let near = len.min(self.chunk().len());
        let mut bytes = self.chunk()[..near].to_vec();
        if self.error.is_none() {
            self.error = read_more(&mut self.file, len - near, &mut bytes).err();
        }
        self.unread -= len - near;
        self.advance(near);
        bytes.into()
    }
}
