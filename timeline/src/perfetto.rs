//! Writes tracks as Perfetto's track events. The messages are the few fields of its schema that this needs.
//!
//! Perfetto pairs each end on a track with the latest begin. So slices that overlap without nesting go on further
//! tracks of the same name, which it shows as rows of one.

use std::cmp::Reverse;
use std::io::{self, Write};

use prost::Message;

use crate::tracks::{Slice, Track};

#[derive(Message)]
struct Trace {
    #[prost(message, repeated, tag = "1")]
    packet: Vec<TracePacket>,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    uuid: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent_uuid: Option<u64>,
    #[prost(int32, tag = "11")]
    child_ordering: i32,
    #[prost(int32, tag = "12")]
    sibling_order_rank: i32,
}

#[derive(Message)]
struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    r#type: i32,
    #[prost(uint64, tag = "11")]
    track_uuid: u64,
    #[prost(string, tag = "23")]
    name: String,
}

#[derive(Message)]
struct DebugAnnotation {
    #[prost(string, tag = "10")]
    name: String,
    #[prost(string, tag = "6")]
    string_value: String,
}

const TYPE_SLICE_BEGIN: i32 = 1;
const TYPE_SLICE_END: i32 = 2;
const TYPE_INSTANT: i32 = 3;
/// Children are shown in the order of their ranks.
const ORDERING_EXPLICIT: i32 = 3;

pub fn write(tracks: Vec<Track>, out: &mut dyn Write) -> io::Result<()> {
    Writer { out, tracks: 0 }.siblings(tracks, None)
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    /// How many have been declared.
    tracks: u64,
}

/// One track of Perfetto's, and when its open slices end, outermost first.
struct Row {
    uuid: u64,
    open: Vec<u64>,
}

impl Writer<'_> {
    /// Messages that follow each other read as one, so each packet is written as a trace of its own.
    fn packet(&mut self, packet: TracePacket) -> io::Result<()> {
        let packet = vec![TracePacket { trusted_packet_sequence_id: 1, ..packet }];
        self.out.write_all(&Trace { packet }.encode_to_vec())
    }

    fn event(&mut self, time: u64, event: TrackEvent) -> io::Result<()> {
        self.packet(TracePacket { timestamp: Some(time), track_event: Some(event), ..TracePacket::default() })
    }

    fn declare(&mut self, name: &str, parent_uuid: Option<u64>, sibling_order_rank: i32) -> io::Result<Row> {
        self.tracks += 1;
        let uuid = self.tracks;
        let name = name.into();
        let track = TrackDescriptor {
            uuid,
            name,
            parent_uuid,
            child_ordering: ORDERING_EXPLICIT,
            sibling_order_rank,
        };
        self.packet(TracePacket { track_descriptor: Some(track), ..TracePacket::default() })?;
        Ok(Row { uuid, open: Vec::new() })
    }

    fn siblings(&mut self, tracks: Vec<Track>, parent: Option<u64>) -> io::Result<()> {
        for (mut track, rank) in tracks.into_iter().filter(|track| !track.is_empty()).zip(1..) {
            let mut rows = vec![self.declare(&track.name, parent, rank)?];
            track.slices.sort_by_key(|slice| (slice.time.start, Reverse(slice.time.end)));
            for slice in track.slices {
                let has_room = |row: &Row| match row.open.iter().rfind(|&&end| end > slice.time.start) {
                    Some(&end) => slice.time.is_empty() || track.nests && slice.time.end <= end,
                    None => true,
                };
                let place = rows.iter().position(has_room).unwrap_or(rows.len());
                if place == rows.len() {
                    rows.push(self.declare(&track.name, parent, rank)?);
                }
                self.begin(&mut rows[place], slice)?;
            }
            rows.iter_mut().try_for_each(|row| self.end_until(row, u64::MAX))?;
            self.siblings(track.children, Some(rows[0].uuid))?;
        }
        Ok(())
    }

    fn end_until(&mut self, row: &mut Row, time: u64) -> io::Result<()> {
        while let Some(end) = row.open.pop_if(|end| *end <= time) {
            self.event(
                end,
                TrackEvent { r#type: TYPE_SLICE_END, track_uuid: row.uuid, ..TrackEvent::default() },
            )?;
        }
        Ok(())
    }

    fn begin(&mut self, row: &mut Row, slice: Slice) -> io::Result<()> {
        self.end_until(row, slice.time.start)?;
        let details = slice.details.into_iter();
        let event = TrackEvent {
            debug_annotations: details
                .map(|(name, string_value)| DebugAnnotation { name: name.into(), string_value })
                .collect(),
            r#type: if slice.time.is_empty() { TYPE_INSTANT } else { TYPE_SLICE_BEGIN },
            track_uuid: row.uuid,
            name: slice.name,
        };
        if !slice.time.is_empty() {
            row.open.push(slice.time.end);
        }
        self.event(slice.time.start, event)
    }
}
