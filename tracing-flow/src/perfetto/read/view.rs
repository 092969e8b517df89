//! A packet and its event, read where they lie.

use std::time::Duration;

use prost::Message;

use crate::foreign::LegacyEvent;
use crate::perfetto::proto::{self, TracePacket, annotation, event, legacy, packet};
use crate::perfetto::wire::{Damaged, Raw, fields, take_array, take_field, take_varint};

#[derive(Debug, Default)]
pub(super) struct Packet<'a> {
    pub(super) timestamp: Option<u64>,
    pub(super) clock: Option<u32>,
    pub(super) sequence: u32,
    pub(super) clears_state: bool,
    pub(super) follows_drop: bool,
    /// Packets, deflated or as zstd frames.
    pub(super) compressed: &'a [u8],
    pub(super) is_zstd: bool,
    /// Its `kind` is zero and its `legacy` empty if there is none.
    pub(super) event: Event<'a>,
    /// The whole packet, if it declares a track, names, defaults or clocks.
    pub(super) declares: Option<Box<TracePacket>>,
}

impl<'a> Packet<'a> {
    #[inline(always)]
    pub(super) fn parse(whole: &'a [u8]) -> Result<Self, Damaged> {
        let (mut it, mut bytes, mut declares) = (Self::default(), whole, false);
        while !bytes.is_empty() {
            match take_field(&mut bytes)? {
                (packet::TIMESTAMP, Raw::Number(time)) => it.timestamp = Some(time),
                (packet::SEQUENCE, Raw::Number(id)) => it.sequence = id as u32,
                (packet::FLAGS, Raw::Number(flags)) => {
                    it.clears_state |= flags as u32 & proto::STATE_CLEARED != 0;
                }
                (packet::EVENT, Raw::Bytes(event)) => it.event.parse(event)?,
                (packet::CLOCK, Raw::Number(clock)) => it.clock = Some(clock as u32),
                (packet::STATE_CLEARED, Raw::Number(flag)) => it.clears_state |= flag != 0,
                (packet::PREVIOUS_DROPPED, Raw::Number(flag)) => it.follows_drop = flag != 0,
                (packet::COMPRESSED, Raw::Bytes(packets)) => it.compressed = packets,
                (packet::ZSTD_COMPRESSED, Raw::Bytes(packets)) => {
                    (it.compressed, it.is_zstd) = (packets, true)
                }
                (packet::SNAPSHOT | packet::INTERNED | packet::DEFAULTS | packet::TRACK, _) => {
                    declares = true;
                }
                _ => {}
            }
        }
        if declares {
            it.declares = Some(Box::new(TracePacket::decode(whole).map_err(|_| Damaged)?));
        }
        Ok(it)
    }
}

/// A name or text, given in full or by the id under which it was interned.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Name<'a> {
    pub(super) iid: u64,
    pub(super) inline: &'a [u8],
}

#[derive(Debug, Default)]
pub(super) struct Event<'a> {
    bytes: &'a [u8],
    pub(super) kind: i32,
    pub(super) name: Name<'a>,
    /// The first, where there are several.
    pub(super) category: Name<'a>,
    pub(super) track: Option<u64>,
    pub(super) counter: Option<f64>,
    /// The first two flows that it is on, with any that it ends first.
    pub(super) flows: [Option<u64>; 2],
    pub(super) legacy: &'a [u8],
    pub(super) annotation_count: usize,
}

impl<'a> Event<'a> {
    #[inline(always)]
    fn parse(&mut self, mut bytes: &'a [u8]) -> Result<(), Damaged> {
        self.bytes = bytes;
        while !bytes.is_empty() {
            match take_field(&mut bytes)? {
                (event::KIND, Raw::Number(kind)) => self.kind = kind as i32,
                (event::NAME_IID, Raw::Number(iid)) => self.name.iid = iid,
                (event::NAME, Raw::Bytes(name)) => self.name.inline = name,
                (event::ANNOTATION, _) => self.annotation_count += 1,
                (event::CATEGORY_IID, Raw::Number(iid)) if self.category.iid == 0 => {
                    self.category.iid = iid;
                }
                (event::CATEGORY, Raw::Bytes(name)) if self.category.inline.is_empty() => {
                    self.category.inline = name;
                }
                (event::TRACK, Raw::Number(uuid)) => self.track = Some(uuid),
                (event::COUNTER, Raw::Fixed(bits)) => self.counter = Some(f64::from_bits(bits)),
                (event::WHOLE_COUNTER, Raw::Number(it)) => self.counter = Some(it as i64 as f64),
                (field @ (event::FLOW | event::ENDED_FLOW), Raw::Fixed(id))
                | (field @ (event::OLD_FLOW | event::OLD_ENDED_FLOW), Raw::Number(id)) => {
                    self.add_flow(field, id)
                }
                // A writer may pack any list of numbers.
                (field @ (event::FLOW | event::ENDED_FLOW), Raw::Bytes(mut ids)) => {
                    while let Ok(id) = take_array(&mut ids) {
                        self.add_flow(field, u64::from_le_bytes(id));
                    }
                }
                (field @ (event::OLD_FLOW | event::OLD_ENDED_FLOW), Raw::Bytes(mut ids)) => {
                    while let Ok(id) = take_varint(&mut ids) {
                        self.add_flow(field, id);
                    }
                }
                (event::LEGACY, Raw::Bytes(body)) => {
                    self.legacy = body;
                    if let Some((_, Raw::Number(iid))) =
                        fields(body).find(|it| it.0 == legacy::NAME_IID)
                    {
                        self.name.iid = iid;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn add_flow(&mut self, field: u32, id: u64) {
        self.flows = match self.flows {
            [first, _] if matches!(field, event::ENDED_FLOW | event::OLD_ENDED_FLOW) => {
                [Some(id), first]
            }
            [None, _] => [Some(id), None],
            [first, second] => [first, second.or(Some(id))],
        };
    }

    /// What it has of Chrome's older form of event.
    pub(super) fn legacy(&self) -> Option<LegacyEvent> {
        let mut event = LegacyEvent::default();
        for field in fields(self.legacy) {
            let (field, Raw::Number(number)) = field else { continue };
            match field {
                legacy::PHASE => event.phase = number as u8,
                legacy::DURATION_US => {
                    event.duration = (number as i64 >= 0).then(|| Duration::from_micros(number))
                }
                legacy::UNSCOPED_ID | legacy::LOCAL_ID | legacy::GLOBAL_ID => {
                    event.id = Some(number)
                }
                legacy::BIND_ID => event.bind_id = Some(number),
                legacy::BIND_TO_ENCLOSING => event.binds_to_enclosing = number != 0,
                _ => {}
            }
        }
        (!self.legacy.is_empty()).then_some(event)
    }

    /// Its annotations that are numbers or texts.
    pub(super) fn annotations(&self) -> impl Iterator<Item = (Name<'a>, Value<'a>)> + use<'a> {
        let found = fields(self.bytes).filter_map(|field| match field {
            (event::ANNOTATION, Raw::Bytes(bytes)) => Some(bytes),
            _ => None,
        });
        found.take(self.annotation_count).filter_map(parse_annotation)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Value<'a> {
    Number(i64),
    Float(f64),
    Text(Name<'a>),
}

#[inline]
fn parse_annotation(bytes: &[u8]) -> Option<(Name<'_>, Value<'_>)> {
    let (mut name, mut value) = (Name::default(), None);
    for field in fields(bytes) {
        match field {
            (annotation::NAME_IID, Raw::Number(iid)) => name.iid = iid,
            (annotation::NAME, Raw::Bytes(text)) => name.inline = text,
            (annotation::BOOL | annotation::UINT | annotation::INT, Raw::Number(number)) => {
                value = Some(Value::Number(number as i64));
            }
            (annotation::DOUBLE, Raw::Fixed(bits)) => {
                value = Some(Value::Float(f64::from_bits(bits)));
            }
            (annotation::TEXT, Raw::Bytes(inline)) => {
                value = Some(Value::Text(Name { iid: 0, inline }));
            }
            (annotation::TEXT_IID, Raw::Number(iid)) => {
                value = Some(Value::Text(Name { iid, inline: &[] }));
            }
            _ => {}
        }
    }
    Some((name, value?))
}
