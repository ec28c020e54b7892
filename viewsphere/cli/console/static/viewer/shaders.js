// The renderer's two passes. A pixel of the buffer between them holds id, depth, normal and colour.

export const MESH_VERTEX = `
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 ownColour;
  layout(location = 2) in vec2 ownPlace;
  uniform mat4 toCamera;
  uniform mat3 K;
  uniform vec2 size;
  uniform float lead;
  out vec3 point;
  out vec3 colour;
  out vec2 place;
  const float NEAR = 15.0;
  void main() {
    point = (toCamera * vec4(position, 1)).xyz;
    colour = ownColour;
    place = vec2(ownPlace.x, 1.0 - ownPlace.y);
    vec2 clip = (K * point).xy * 2.0 / size - point.z;
    gl_Position = vec4(clip.x, -clip.y, point.z - 2.0 * NEAR * (1.0 + lead), point.z);
  }`;

export const MESH_FRAGMENT = `
  in vec3 point;
  in vec3 colour;
  in vec2 place;
  uniform uint id;
  uniform vec4 tint;
  uniform bool textured;
  uniform sampler2D picture;
  out uvec4 shown;
  uint bytes(vec3 value) { uvec3 b = uvec3(value * 255.0 + 0.5); return b.r | b.g << 8 | b.b << 16; }
  void main() {
    vec3 normal = normalize(cross(dFdx(point), dFdy(point)));
    vec3 own = textured ? texture(picture, place).rgb : colour;
    shown = uvec4(id, floatBitsToUint(point.z), bytes(normal * 0.5 + 0.5), bytes(mix(own, tint.rgb, tint.a)));
  }`;

export const SCREEN_VERTEX = `
  void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`;

export const SCREEN_FRAGMENT = `
  uniform highp usampler2D shown;
  uniform uint selected;
  uniform int reach;
  uniform float focal;
  uniform bool solid;
  out vec4 pixel;
  vec3 floats(uint b) { return vec3(b & 255u, b >> 8 & 255u, b >> 16 & 255u) / 255.0; }
  vec3 normal(uvec4 s) { return floats(s.z) * 2.0 - 1.0; }
  uvec4 at(int x, int y) {
    return texelFetch(shown, clamp(ivec2(gl_FragCoord.xy) + reach * ivec2(x, y), ivec2(0), textureSize(shown, 0) - 1), 0);
  }
  void main() {
    uvec4 s = at(0, 0), l = at(-1, 0), r = at(1, 0), d = at(0, -1), u = at(0, 1);
    if (s.x == 0u) {
      // The outline's outer half, so that its middle is the true edge.
      uint beside = max(max(l.w, r.w), max(d.w, u.w));
      pixel = beside == 0u || solid ? vec4(0) : 0.85 * vec4(floats(beside), 1);
      return;
    }
    uvec4 ids = uvec4(l.x, r.x, d.x, u.x);
    vec4 depths = uintBitsToFloat(uvec4(l.y, r.y, d.y, u.y));
    float z = uintBitsToFloat(s.y);
    // Of two instances that meet, the nearer draws the line; against nothing, depth is 0.
    bool rim = dot(vec4(notEqual(ids, uvec4(s.x))), step(z, depths) + vec4(equal(ids, uvec4(0)))) > 0.0;
    float drop = max(depths.x + depths.y, depths.z + depths.w) - 2.0 * z;
    bool inner = all(equal(ids, uvec4(s.x))) && (drop > 1.0 + 5.0 * float(reach) * z / focal
      || min(dot(normal(s), normal(r)), dot(normal(s), normal(u))) < 0.75);
    vec3 colour = floats(s.w);
    bool chosen = s.x == selected;
    if (solid) {
      vec3 lit = colour * (0.45 + 0.65 * abs(dot(normal(s), vec3(0.25, 0.45, 0.86))));
      pixel = vec4(chosen && rim ? vec3(1) : (rim || inner) && s.x > 1u ? 0.55 * lit : min(lit, 1.0), 1);
    } else {
      pixel = vec4(colour, 1) * (rim ? 0.85 : inner ? 0.8 : 0.0);
    }
  }`;
