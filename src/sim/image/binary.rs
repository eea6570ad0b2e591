//! Cubins and fatbins.

use object::elf::{FileHeader64, STT_FUNC, STT_OBJECT};
use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian, elf};

use super::Contents;
use crate::driver::Status;
use crate::sim::Outcome;
use crate::sim::devices::ARCHITECTURE;

const ELF_MAGIC: &[u8] = b"\x7fELF";
const FATBIN_MAGIC: &[u8] = b"\x50\xed\x55\xba";
const CUDA_MACHINE: u64 = 190;
/// The bit of a symbol's `st_other` that marks a kernel.
const ENTRY_FLAG: u8 = 0x10;

const PTX_MEMBER: u64 = 1;
const CUBIN_MEMBER: u64 = 2;
/// The flags of a fatbin's member that mean LZ4 and Zstandard.
const COMPRESSED: u64 = 0x2000 | 0x8000;

/// What this GPU would run of a binary.
pub enum Code<'a> {
    Native(Contents),
    Ptx(&'a [u8]),
}

/// A little-endian number of `width` bytes.
fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let digits = bytes.get(offset..offset + width)?;
    Some(digits.iter().rfold(0, |value, &digit| value << 8 | u64::from(digit)))
}

/// How much `length` needs of an image that starts so, or `None` if that is no binary.
pub fn header_length(start: &[u8]) -> Option<u64> {
    [(ELF_MAGIC, 64), (FATBIN_MAGIC, 16)]
        .iter()
        .find(|(magic, _)| start.starts_with(magic))
        .map(|form| form.1)
}

/// The length of the image that has this header.
pub fn length(header: &[u8]) -> Option<u64> {
    if header.starts_with(FATBIN_MAGIC) {
        return number(header, 8, 8)?.checked_add(number(header, 6, 2)?);
    }
    let table_end = |start, entry| {
        number(header, start, 8)?
            .checked_add(number(header, entry, 2)? * number(header, entry + 2, 2)?)
    };
    (number(header, 18, 2)? == CUDA_MACHINE).then_some(table_end(32, 54)?.max(table_end(40, 58)?))
}

pub fn read(bytes: &[u8]) -> Outcome<Code<'_>> {
    let whole = length(bytes).and_then(|length| bytes.get(..length as usize));
    let whole = whole.ok_or(Status::INVALID_IMAGE)?;
    if bytes.starts_with(FATBIN_MAGIC) { fatbin(whole) } else { cubin(bytes).map(Code::Native) }
}

fn cubin(bytes: &[u8]) -> Outcome<Contents> {
    // The architecture moved up a byte of the flags in version 8 of the ABI.
    let architecture =
        number(bytes, 8, 1).and_then(|abi| number(bytes, if abi < 8 { 48 } else { 49 }, 1));
    if architecture.ok_or(Status::INVALID_IMAGE)? != u64::from(ARCHITECTURE) {
        return Err(Status::NO_BINARY_FOR_GPU);
    }
    symbols(bytes).map_err(|_| Status::INVALID_IMAGE)
}

fn symbols(bytes: &[u8]) -> object::Result<Contents> {
    let header = FileHeader64::<LittleEndian>::parse(bytes)?;
    let table =
        header.sections(LittleEndian, bytes)?.symbols(LittleEndian, bytes, elf::SHT_SYMTAB)?;
    let mut contents = Contents::default();
    for symbol in table.iter().filter(|symbol| !symbol.is_undefined(LittleEndian)) {
        let name = String::from_utf8_lossy(table.symbol_name(LittleEndian, symbol)?).into_owned();
        match (symbol.st_type(), symbol.st_size(LittleEndian)) {
            (STT_FUNC, _) if symbol.st_other().0 & ENTRY_FLAG != 0 => contents.kernels.push(name),
            (STT_OBJECT, size @ 1..) => contents.globals.push((name, size)),
            _ => {}
        }
    }
    Ok(contents)
}

struct Member<'a> {
    kind: u64,
    architecture: u64,
    flags: u64,
    code: &'a [u8],
}

fn members(fatbin: &[u8]) -> Option<Vec<Member<'_>>> {
    let (mut rest, mut found) = (fatbin.get(number(fatbin, 6, 2)? as usize..)?, Vec::new());
    while !rest.is_empty() {
        let (header, body) = rest.split_at_checked(number(rest, 4, 4)? as usize)?;
        let (code, next) = body.split_at_checked(number(header, 8, 8)? as usize)?;
        let (kind, architecture) = (number(header, 0, 2)?, number(header, 28, 4)?);
        found.push(Member { kind, architecture, flags: number(header, 40, 8)?, code });
        rest = next;
    }
    Some(found)
}

fn fatbin(bytes: &[u8]) -> Outcome<Code<'_>> {
    let members = members(bytes).ok_or(Status::INVALID_IMAGE)?;
    let ours = u64::from(ARCHITECTURE);
    let native = members.iter().find(|it| it.kind == CUBIN_MEMBER && it.architecture == ours);
    let portable = members.iter().find(|it| it.kind == PTX_MEMBER && it.architecture <= ours);
    match native.or(portable).ok_or(Status::NO_BINARY_FOR_GPU)? {
        member if member.flags & COMPRESSED != 0 => {
            Ok(Code::Native(Contents { is_opaque: true, ..Contents::default() }))
        }
        Member { kind: PTX_MEMBER, code, .. } => Ok(Code::Ptx(code)),
        member => cubin(member.code).map(Code::Native),
    }
}
