// SPDX-License-Identifier: GPL-2.0-only
//! What a client's paravisor and a service keep in the pages of their link, format 1.
//! docs/reference/services.md describes it.
//!
//! The two are in images that different releases may have built, so nothing here ever moves. All
//! offsets count from the start of the link, and all numbers are little-endian.

/// This format's number.
pub const FORMAT: u32 = 1;
/// The bytes that the client grants.
pub const LINK_BYTES: usize = 1 << 20;

/// The client's word with [`FORMAT`]. It zeroes all else before [`DATA`], and then grants.
pub const CLIENT_FORMAT: usize = 0x000;
/// The client's word that counts its requests.
pub const REQUEST_COUNT: usize = 0x004;
/// The client's word with those of [`FEATURES`] that its driver has taken. Zero is always right.
pub const ACCEPTED_FEATURES: usize = 0x008;
/// The service's word with [`FORMAT`], which it writes after the next four.
pub const SERVICE_FORMAT: usize = 0x080;
/// Its word with virtio's number for its type of device.
pub const DEVICE_TYPE: usize = 0x084;
/// Its word with that type's features.
pub const FEATURES: usize = 0x088;
/// What tells its disk and its key from others. A client hears no later life with another.
pub const IDENTITY: usize = 0x0a0;
/// The bytes of that.
pub const IDENTITY_BYTES: usize = 32;
/// That type's configuration.
pub const CONFIG: usize = 0x0c0;
/// The bytes of that.
pub const CONFIG_BYTES: usize = 64;
/// The service's word that counts its answers.
pub const ANSWER_COUNT: usize = 0x100;

/// The entries of each ring. There are fewer units of data, so neither ring can overflow.
pub const ENTRIES: u32 = 512;
/// The ring of answers. Each has its request's offset, and how many bytes the service has written.
pub const ANSWERS: usize = 0x1000;
/// The ring of requests. Each has the four words of a [`Request`].
pub const REQUESTS: usize = 0x2000;
/// Where the requests' bytes start.
pub const DATA: usize = 0x4000;
/// Each request takes whole units of this many bytes.
pub const UNIT: usize = 2048;

/// A virtio request, whose buffers lie in one piece: those to read, and then those to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Request {
    pub offset: u32,
    pub queue: u32,
    pub readable: u32,
    pub writable: u32,
}

/// Where the request with this `number` is.
pub const fn request_at(number: u32) -> usize {
    REQUESTS | ((number % ENTRIES) as usize) << 4
}

/// Where the answer with this `number` is.
pub const fn answer_at(number: u32) -> usize {
    ANSWERS | ((number % ENTRIES) as usize) << 3
}
