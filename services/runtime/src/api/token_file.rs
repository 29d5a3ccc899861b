//! A bearer token in a file. The client library sends the file as it is, with the line break that most end in.

use std::{io, time::Duration};

use http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How soon a rotated token is used, as in client-go.
const LIFE: Duration = Duration::from_secs(60);

pub(super) struct TokenFile {
    path: String,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    pub(super) fn open(path: String) -> io::Result<Self> {
        let header =
            read(&path).map_err(|error| io::Error::other(format!("cannot use the token in {path}: {error}")))?;
        Ok(Self { path, last: Mutex::new((header, Instant::now())) })
    }

    /// The value for `Authorization`. If the file has gone or is being written, it is the one that was read last.
    pub(super) fn header(&self, now: Instant) -> HeaderValue {
        let mut last = self.last.lock();
        if now.duration_since(last.1) >= LIFE {
            *last = (read(&self.path).unwrap_or_else(|_| last.0.clone()), now);
        }
        last.0.clone()
    }
}

fn read(path: &str) -> io::Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    let token = Some(text.trim()).filter(|token| !token.is_empty());
    let header = token.and_then(|token| HeaderValue::try_from(format!("Bearer {token}")).ok());
    let mut header = header.ok_or_else(|| io::Error::other("the file is not one line of text"))?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_token_is_picked_up_and_a_lost_one_is_kept() {
        let path = std::env::temp_dir().join(format!("fleetwake-token-{:x}", fastrand::u64(..)));
        std::fs::write(&path, "first\n").unwrap();
        let (file, start) = (TokenFile::open(path.display().to_string()).unwrap(), Instant::now());
        std::fs::write(&path, " second\r\n").unwrap();
        assert_eq!(file.header(start), "Bearer first");
        assert_eq!(file.header(start + LIFE), "Bearer second");
        std::fs::remove_file(&path).unwrap();
        assert_eq!(file.header(start + 2 * LIFE), "Bearer second");
    }
}
