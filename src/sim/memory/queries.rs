//! What the driver tells about an address.

use super::{Block, Kind};
use crate::cuda::Status;
use crate::sim::surface::{Out, Pointer};
use crate::sim::{Outcome, Sim, require};

impl Sim {
    fn allocation_at(&self, address: u64) -> Option<&Block> {
        let block = self.memory.containing(address)?;
        (block.is_allocated() && address - block.span.address() < block.bytes).then_some(block)
    }

    pub fn cuMemGetAddressRange_v2(
        &mut self,
        base: Option<Out<u64>>,
        bytes: Option<Out<u64>>,
        address: u64,
    ) -> Outcome {
        self.current()?;
        let block = self.allocation_at(address).ok_or(Status::NOT_FOUND)?;
        base.map_or(Ok(()), |base| base.set(block.span.address()))?;
        bytes.map_or(Ok(()), |bytes| bytes.set(block.bytes))
    }

    pub fn cuPointerGetAttribute(
        &mut self,
        value: Pointer,
        attribute: i32,
        address: u64,
    ) -> Outcome {
        use cudarc::driver::sys::CUpointer_attribute as Attribute;
        let is = |known: Attribute| attribute == known as i32;
        let block = self.allocation_at(address).ok_or(Status::INVALID_VALUE)?;
        let (start, bytes) = match block.kind {
            Kind::Mapped { reservation, .. } => (reservation.address(), reservation.bytes()),
            _ => (block.span.address(), block.bytes),
        };
        let pool = if let Kind::Pooled { pool, .. } = block.kind { pool.0 } else { 0 };
        require(block.is_host() || !is(Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER))?;
        let wide = [
            (Attribute::CU_POINTER_ATTRIBUTE_CONTEXT, block.context.0),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address),
            (Attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER, address),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, start),
            (Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE, bytes),
            (Attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, pool),
        ];
        let narrow = [
            (Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, if block.is_host() { 1 } else { 2 }),
            (Attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, 0),
            (Attribute::CU_POINTER_ATTRIBUTE_IS_MANAGED, 0),
            (Attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, block.device as u32),
            (Attribute::CU_POINTER_ATTRIBUTE_MAPPED, 1),
        ];
        match (wide.iter().find(|row| is(row.0)), narrow.iter().find(|row| is(row.0))) {
            (Some(&(_, answer)), _) => value.write(answer),
            (_, Some(&(_, answer))) => value.write(answer),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
