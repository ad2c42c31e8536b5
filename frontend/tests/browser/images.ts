// Builds a zip of small PNG images in memory.
import { crc32, deflateSync } from "node:zlib";
import { zipSync } from "fflate";

const SIDE = 6;
const SIGNATURE = Buffer.from("89504e470d0a1a0a", "hex");

function word(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function chunk(type: string, data: Buffer): Buffer {
  const body = Buffer.concat([Buffer.from(type), data]);
  return Buffer.concat([word(data.length), body, word(crc32(body))]);
}

/** Encodes a grey square. Each line starts with a 0, which says that it is not filtered. */
function greyPng(shade: number): Buffer {
  const header = Buffer.concat([word(SIDE), word(SIDE), Buffer.from([8, 0, 0, 0, 0])]);
  const lines = Array.from({ length: SIDE }, (_, y) => [0, ...Array.from({ length: SIDE }, (_, x) => shade + x * y)]);
  const pixels = deflateSync(Buffer.from(lines.flat()));
  return Buffer.concat([SIGNATURE, chunk("IHDR", header), chunk("IDAT", pixels), chunk("IEND", Buffer.alloc(0))]);
}

/** Builds a zip with an image at each path. */
export function imageZip(name: string, paths: readonly string[]) {
  const files = Object.fromEntries(paths.map((path, index) => [path, greyPng(index * 8)]));
  return { name, mimeType: "application/zip", buffer: Buffer.from(zipSync(files, { level: 0 })) };
}
