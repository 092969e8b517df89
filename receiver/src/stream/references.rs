use castflow_wire::FrameId;

/// Which recent frames a decoder will never see, by the low byte that references go by.
#[derive(Debug)]
pub(super) struct Lost([bool; 256]);

impl Lost {
    /// With every frame so far `lost`, or none.
    pub(super) fn all(lost: bool) -> Self {
        Self([lost; 256])
    }

    pub(super) fn set(&mut self, id: FrameId, lost: bool) {
        self.0[usize::from(id.low_byte())] = lost;
    }

    pub(super) fn contains(&self, id: FrameId) -> bool {
        self.0[usize::from(id.low_byte())]
    }
}
