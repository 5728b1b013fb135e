/**
 * Reads nested JSON lists of numbers as float32. This is the hottest code in the server: an image sent as JSON
 * would cost more to read than to classify. It is AssemblyScript, and `float-scanner.ts` is its only caller.
 */

export const TEXT_BYTES: i32 = 32 * 1024;
const MAX_DEPTH: i32 = 128;

/** The text ends in a zero byte. Vectors are loaded from up to there. */
export const TEXT: usize = memory.data(TEXT_BYTES + 64);
export const FLOATS: usize = memory.data(TEXT_BYTES * 2 + 16);
/** For each open list, the outermost first: its items so far, and the size of the lists beside it, or -1. */
export const COUNTS: usize = memory.data(MAX_DEPTH * 4);
export const SIZES: usize = memory.data(MAX_DEPTH * 4);
/** Where in the text the last number that was read ends. */
export const STOP: usize = memory.data(4);

/** A double has 29 more bits than a float32. These are they, halfway from one float32 to the next. */
const HALFWAY: u32 = 1 << 28;
/** Our double is off by less than this in its last place, so it rounds rightly if it is no nearer to halfway. */
const DOUBT: u32 = 1 << 14;
/** From here up, the digits past the sixteenth decimal stay within that. */
const LEAST_LONG_NUMBER: f64 = 1e-4;

const MAX_POWER: u32 = 45;

const ZERO: u32 = 0x30;
const PLUS: u32 = 0x2b;
const COMMA: u32 = 0x2c;
const MINUS: u32 = 0x2d;
const POINT: u32 = 0x2e;
const OPEN_LIST: u32 = 0x5b;
const CLOSE_LIST: u32 = 0x5d;
/** `,0` and `],[0` as little-endian words. Without its low bits, the zero stands for any digit. */
const COMMA_DIGIT: u32 = 0x302c;
const NEXT_LIST_DIGIT: u32 = 0x305b2c5d;

/** Sixteen bytes from `32 - n` keep the first `n` lanes of a vector. */
const KEEP: usize = memory.data<i64>([-1, -1, -1, -1, 0, 0]);
/** V8 builds a vector literal anew at each use. Those that are loaded stay in registers. */
const VECTORS: usize = memory.data<i32>([0x30303030, 0x76767676, 0x0a010a01, 0x00010064, 0x00012710]);
const PLACES: usize = memory.data<f64>([1e-8, 1e-16]);

/**
 * Reads up to `room` numbers that end before `end`, each as the float32 nearest to what `JSON.parse` gives, and
 * returns how many. `start` is at an item of the innermost of `rank` open lists. At anything rare or wrong it stops,
 * with all as it was after the last number, and leaves that to the caller.
 */
export function scan(start: i32, end: i32, rank: i32, room: i32): i32 {
  const zeros = v128.load32_splat(VECTORS);
  /** Added to a byte, it sets the top bit of any that is over 9. */
  const overNine = v128.load32_splat(VECTORS + 4);
  const tens = v128.load32_splat(VECTORS + 8);
  const hundreds = v128.load32_splat(VECTORS + 12);
  const myriads = v128.load32_splat(VECTORS + 16);
  const places = v128.load(PLACES);
  const innermost: usize = (rank - 1) * 4;
  let at = TEXT + start;
  let stop = at;
  let closed: usize = 0;
  let read = 0;
  let items = load<i32>(COUNTS + innermost);
  // The size is -1 for the outermost list, which has not closed.
  let size = load<i32>(SIZES + innermost);

  while (read < room) {
    let sign: u32 = 0;
    if (byteAt(at) === MINUS) {
      sign = 1 << 31;
      at++;
    }
    let whole = digitAt(at++);
    if (whole > 9) break;
    if (digitAt(at) < 10) {
      if (whole === 0) break;
      do whole = whole * 10 + digitAt(at++);
      while (digitAt(at) < 10 && whole < 100_000_000);
      if (digitAt(at) < 10) break;
    }
    let value = f64(i32(whole));

    if (byteAt(at) === POINT) {
      const near = v128.xor(v128.load(++at), zeros);
      const far = v128.xor(v128.load(at, 16), zeros);
      const count = ctz(topBits(i8x16.add_sat_u(near, overNine), i8x16.add_sat_u(far, overNine)));
      if (count % 32 === 0) break;
      at += count;
      // The first sixteen digits are joined into twos, fours and eights.
      const digits = v128.and(near, v128.load(32 - count, KEEP));
      const fours = i32x4.dot_i16x8_s(i16x8.shr_u(i16x8.mul(digits, tens), 8), hundreds);
      const eights = i32x4.dot_i16x8_s(i16x8.narrow_i32x4_s(fours, fours), myriads);
      const parts = f64x2.mul(f64x2.convert_low_i32x4_s(eights), places);
      value += f64x2.extract_lane(parts, 0) + f64x2.extract_lane(parts, 1);
      if (count > 16 && value < LEAST_LONG_NUMBER) break;
    }

    if ((byteAt(at) | 0x20) === 0x65) {
      const direction = byteAt(++at);
      if (direction === MINUS || direction === PLUS) at++;
      if (digitAt(at) > 9) break;
      let power: u32 = 0;
      for (; digitAt(at) < 10 && power <= MAX_POWER; at++) power = power * 10 + digitAt(at);
      if (power > MAX_POWER) break;
      let scale: f64 = 1;
      for (; power > 0; power--) scale *= 10;
      value = direction === MINUS ? value / scale : value * scale;
      if (value > f32.MAX_VALUE || (value > 0 && value < f32.MIN_NORMAL_VALUE)) break;
    }

    if ((u32(reinterpret<u64>(value)) - (HALFWAY - DOUBT)) % (2 * HALFWAY) < 2 * DOUBT) break;
    const bits = reinterpret<u32>(f32(value)) | sign;
    if (at >= TEXT + end) break;
    store<u32>(read++ * 4, bits, FLOATS);
    stop = at;
    if (closed !== 0) {
      // The number began a list, which shows that the ones before it were whole.
      size = items;
      store<i32>(SIZES + innermost, size);
      items = 0;
      for (let list = innermost - 4; list > innermost - closed; list -= 4) {
        store<i32>(SIZES + list, load<i32>(COUNTS + list) + 1);
        store<i32>(COUNTS + list, 0);
      }
      store<i32>(COUNTS + innermost - closed, load<i32>(COUNTS + innermost - closed) + 1);
    }
    items++;

    // Between two numbers, as many lists open as have closed. The usual ways to write that come first.
    const next = load<u32>(at);
    closed = 0;
    if ((next & 0xf0ff) === COMMA_DIGIT) at++;
    else if ((next & 0xf0ffffff) === NEXT_LIST_DIGIT && items === size) {
      closed = 4;
      at += 3;
    } else {
      // The outermost list is the caller's to close.
      for (at = skipSpace(at); byteAt(at) === CLOSE_LIST; at = skipSpace(at + 1)) {
        if (closed === innermost) break;
        const expected = load<i32>(SIZES + innermost - closed);
        const found = closed === 0 ? items : load<i32>(COUNTS + innermost - closed) + 1;
        if (found !== expected && expected !== -1) break;
        closed += 4;
      }
      if (byteAt(at) !== COMMA) break;
      let opened: usize = 0;
      for (at = skipSpace(at + 1); byteAt(at) === OPEN_LIST; at = skipSpace(at + 1)) opened += 4;
      if (opened !== closed) break;
    }
  }
  store<i32>(COUNTS + innermost, items);
  store<i32>(STOP, i32(stop - TEXT));
  return read;
}

function byteAt(at: usize): u32 {
  return load<u8>(at);
}

/** Above 9 for a byte that is no digit. */
function digitAt(at: usize): u32 {
  return byteAt(at) ^ ZERO;
}

function skipSpace(from: usize): usize {
  let at = from;
  for (; byteAt(at) <= 0x20; at++) {
    const byte = byteAt(at);
    if (byte !== 0x20 && byte !== 0x0a && byte !== 0x0d && byte !== 0x09) break;
  }
  return at;
}

/** One bit for each of 32 bytes. */
function topBits(first: v128, second: v128): i32 {
  return i8x16.bitmask(first) | (i8x16.bitmask(second) << 16);
}
