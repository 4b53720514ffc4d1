//! As much of protobuf's encoding as inlay.proto uses. A field's Rust type decides how it is encoded.

const VARINT: u64 = 0;
const FIXED64: u64 = 1;
pub(crate) const SIZED: u64 = 2;
const FIXED32: u64 = 5;

/// The bytes are not the message that they should be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Malformed;

impl From<Malformed> for String {
    fn from(_: Malformed) -> Self {
        "the request is malformed".into()
    }
}

/// A record of the ABI.
pub trait Message: Sized {
    /// Appends the record's protobuf encoding.
    fn encode_to(&self, out: &mut Vec<u8>);

    /// Reads a record, and skips the fields that it does not know.
    fn decode(input: &[u8]) -> Result<Self, Malformed>;

    /// Returns the record's protobuf encoding.
    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode_to(&mut out);
        out
    }
}

fn put_varint(mut n: u64, out: &mut Vec<u8>) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

pub(crate) fn put_sized(content: &[u8], out: &mut Vec<u8>) {
    put_varint(content.len() as u64, out);
    out.extend_from_slice(content);
}

pub(crate) fn varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut n = 0;
    for (i, byte) in input.iter().take(10).enumerate() {
        n |= u64::from(byte & 0x7f) << (7 * i);
        if *byte < 0x80 {
            *input = &input[i + 1..];
            return Ok(n);
        }
    }
    Err(Malformed)
}

fn fixed<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Malformed> {
    let (bytes, rest) = input.split_first_chunk().ok_or(Malformed)?;
    *input = rest;
    Ok(*bytes)
}

pub(crate) fn sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let length = usize::try_from(varint(input)?).or(Err(Malformed))?;
    let (content, rest) = input.split_at_checked(length).ok_or(Malformed)?;
    *input = rest;
    Ok(content)
}

pub(crate) fn skip(kind: u64, input: &mut &[u8]) -> Result<(), Malformed> {
    match kind {
        VARINT => varint(input).map(drop),
        FIXED64 => fixed::<8>(input).map(drop),
        SIZED => sized(input).map(drop),
        FIXED32 => fixed::<4>(input).map(drop),
        _ => Err(Malformed),
    }
}

/// What follows a field's key.
pub(crate) trait Value: Sized {
    const KIND: u64 = VARINT;
    fn is_left_out(&self) -> bool;
    fn write(&self, out: &mut Vec<u8>);
    fn read(input: &mut &[u8]) -> Result<Self, Malformed>;
}

macro_rules! values {
    ($($type:ty: $kind:expr, |$value:ident, $out:ident| $write:expr, |$input:ident| $read:expr;)*) => {$(
        impl Value for $type {
            const KIND: u64 = $kind;
            fn is_left_out(&self) -> bool {
                *self == Self::default()
            }
            fn write(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $write
            }
            fn read($input: &mut &[u8]) -> Result<Self, Malformed> {
                $read
            }
        }
    )*};
}

values! {
    bool: VARINT, |v, out| out.push(u8::from(*v)), |input| varint(input).map(|n| n != 0);
    i32: VARINT, |v, out| put_varint(*v as u64, out), |input| varint(input).map(|n| n as i32);
    i64: VARINT, |v, out| put_varint(*v as u64, out), |input| varint(input).map(|n| n as i64);
    u32: VARINT, |v, out| put_varint(u64::from(*v), out), |input| varint(input).map(|n| n as u32);
    u64: VARINT, |v, out| put_varint(*v, out), |input| varint(input);
    f32: FIXED32, |v, out| out.extend(v.to_le_bytes()), |input| fixed(input).map(f32::from_le_bytes);
    f64: FIXED64, |v, out| out.extend(v.to_le_bytes()), |input| fixed(input).map(f64::from_le_bytes);
    Vec<u8>: SIZED, |v, out| put_sized(v, out), |input| sized(input).map(<[u8]>::to_vec);
    String: SIZED, |v, out| put_sized(v.as_bytes(), out), |input| sized(input).map(text);
}

fn text(bytes: &[u8]) -> String {
    // The lossy way is much slower, even on valid text.
    String::from_utf8(bytes.to_vec()).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into_owned())
}

/// A single, optional or repeated value.
pub(crate) trait Field {
    fn put(&self, number: u64, out: &mut Vec<u8>);
    fn merge(&mut self, kind: u64, input: &mut &[u8]) -> Result<(), Malformed>;
}

fn put<T: Value>(value: &T, number: u64, out: &mut Vec<u8>) {
    put_varint((number << 3) | T::KIND, out);
    value.write(out);
}

fn take<T: Value>(kind: u64, input: &mut &[u8]) -> Result<T, Malformed> {
    if kind == T::KIND { T::read(input) } else { Err(Malformed) }
}

impl<T: Value> Field for T {
    fn put(&self, number: u64, out: &mut Vec<u8>) {
        if !self.is_left_out() {
            put(self, number, out);
        }
    }

    fn merge(&mut self, kind: u64, input: &mut &[u8]) -> Result<(), Malformed> {
        take(kind, input).map(|value| *self = value)
    }
}

impl<T: Value> Field for Option<T> {
    fn put(&self, number: u64, out: &mut Vec<u8>) {
        self.iter().for_each(|value| put(value, number, out));
    }

    fn merge(&mut self, kind: u64, input: &mut &[u8]) -> Result<(), Malformed> {
        take(kind, input).map(|value| *self = Some(value))
    }
}

impl<T: Value> Field for Vec<T> {
    fn put(&self, number: u64, out: &mut Vec<u8>) {
        if T::KIND == SIZED {
            return self.iter().for_each(|value| put(value, number, out));
        }
        let mut packed = Vec::new();
        self.iter().for_each(|value| value.write(&mut packed));
        Field::put(&packed, number, out);
    }

    fn merge(&mut self, kind: u64, input: &mut &[u8]) -> Result<(), Malformed> {
        if kind != SIZED || T::KIND == SIZED {
            return take(kind, input).map(|value| self.push(value));
        }
        let mut packed = sized(input)?;
        while !packed.is_empty() {
            self.push(T::read(&mut packed)?);
        }
        Ok(())
    }
}

macro_rules! message {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $number:literal => $field:ident: $type:ty,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl crate::Message for $name {
            fn encode_to(&self, out: &mut Vec<u8>) {
                $(crate::wire::Field::put(&self.$field, $number, out);)*
            }

            fn decode(mut input: &[u8]) -> Result<Self, crate::Malformed> {
                let mut message = Self::default();
                while !input.is_empty() {
                    let key = crate::wire::varint(&mut input)?;
                    match key >> 3 {
                        $($number => crate::wire::Field::merge(&mut message.$field, key & 7, &mut input)?,)*
                        _ => crate::wire::skip(key & 7, &mut input)?,
                    }
                }
                Ok(message)
            }
        }

        impl crate::wire::Value for $name {
            const KIND: u64 = crate::wire::SIZED;
            fn is_left_out(&self) -> bool {
                false
            }
            fn write(&self, out: &mut Vec<u8>) {
                crate::wire::put_sized(&crate::Message::encode(self), out)
            }
            fn read(input: &mut &[u8]) -> Result<Self, crate::Malformed> {
                crate::Message::decode(crate::wire::sized(input)?)
            }
        }
    };
}

macro_rules! enumeration {
    ($(#[$doc:meta])* $name:ident { $(#[$zero_doc:meta])* 0 => $zero:ident, $($(#[$value_doc:meta])* $number:literal => $value:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[$zero_doc])* #[default] $zero = 0,
            $($(#[$value_doc])* $value = $number,)*
        }

        /// A number from a later host reads as the default.
        impl From<i32> for $name {
            fn from(number: i32) -> Self {
                match number {
                    $($number => Self::$value,)*
                    _ => Self::$zero,
                }
            }
        }

        impl crate::wire::Value for $name {
            fn is_left_out(&self) -> bool {
                *self == Self::$zero
            }
            fn write(&self, out: &mut Vec<u8>) {
                crate::wire::Value::write(&(*self as i32), out)
            }
            fn read(input: &mut &[u8]) -> Result<Self, crate::Malformed> {
                <i32 as crate::wire::Value>::read(input).map(Self::from)
            }
        }
    };
}

pub(crate) use {enumeration, message};
