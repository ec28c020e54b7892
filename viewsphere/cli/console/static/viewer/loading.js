// Pictures and meshes from the server, kept for as long as they may be wanted again.

import { request } from "../api.js";

/** `load`, remembering its last `capacity` results. A failure is tried again next time. */
export function cached(capacity, load) {
  const kept = new Map();
  return (url) => {
    const result = kept.get(url) ?? load(url);
    kept.delete(url);
    kept.set(url, result);
    result.catch(() => kept.delete(url));
    if (kept.size > capacity) kept.delete(kept.keys().next().value);
    return result;
  };
}

export const loadJson = async (url) => (await request(url)).json();

export const loadPicture = async (url) => createImageBitmap(await (await request(url)).blob());

/** See `packed` in pictures.py. */
export async function loadMesh(url) {
  const data = await (await request(url)).arrayBuffer();
  const counts = new Uint32Array(data, 0, 4);
  let offset = counts.byteLength;
  const [vertices, faces, uv, colours] = [Float32Array, Uint32Array, Float32Array, Uint8Array].map((Type, index) => {
    const part = new Type(data, offset, counts[index] * (index === 2 ? 2 : 3));
    offset += part.byteLength;
    return part;
  });
  const texture = uv.length ? await createImageBitmap(new Blob([data.slice(offset)])) : null;
  const low = [Infinity, Infinity, Infinity],
    high = low.map((value) => -value);
  for (let i = 0; i < vertices.length; i++) {
    low[i % 3] = Math.min(low[i % 3], vertices[i]);
    high[i % 3] = Math.max(high[i % 3], vertices[i]);
  }
  const radius = Math.hypot(...high.map((value, i) => value - low[i])) / 2;
  const corners = [0, 1, 2, 3, 4, 5, 6, 7].map((bits) => [0, 1, 2].map((i) => ((bits >> i) & 1 ? high : low)[i]));
  return {
    vertices,
    faces,
    colours,
    uv,
    texture,
    corners,
    radius,
    centre: high.map((value, i) => (value + low[i]) / 2),
  };
}
