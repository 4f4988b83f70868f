//! A whole zstd file. ruzstd's reader stops after one frame, and leaves the checksum to its caller.

use std::{error::Error, io::Read};

use ruzstd::decoding::{
    StreamingDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError::SkipFrame},
};

pub(super) fn decompress(mut input: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    let mut output = Vec::new();
    while !input.is_empty() {
        let mut frame = match StreamingDecoder::new(&mut input) {
            Err(FrameDecoderError::ReadFrameHeaderError(SkipFrame { length, .. })) => {
                input = input.get(length as usize..).ok_or("it ends in a frame")?;
                continue;
            }
            frame => frame?,
        };
        frame.read_to_end(&mut output)?;
        let stated = frame.decoder.get_checksum_from_data();
        if stated.is_some() && stated != frame.decoder.get_calculated_checksum() {
            return Err("its checksum does not match".into());
        }
    }
    Ok(output)
}
