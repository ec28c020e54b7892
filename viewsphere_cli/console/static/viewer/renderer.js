// Draws meshes in two passes: what each pixel shows goes into a buffer, from which outlines or surfaces are
// made. Outlines are thus as fine as the screen at any zoom, and the buffer tells what a click has hit.

import { times } from "./poses.js";

const MESH_VERTEX = `
  layout(location = 0) in vec3 position;
  layout(location = 1) in vec3 ownColour;
  uniform mat4 toCamera;
  uniform mat3 K;
  uniform vec2 size;
  uniform vec4 tint;
  uniform float lead;
  out vec3 point;
  out vec3 colour;
  const float NEAR = 15.0;
  void main() {
    point = (toCamera * vec4(position, 1)).xyz;
    colour = mix(ownColour, tint.rgb, tint.a);
    vec2 clip = (K * point).xy * 2.0 / size - point.z;
    gl_Position = vec4(clip.x, -clip.y, point.z - 2.0 * NEAR * (1.0 + lead), point.z);
  }`;

const MESH_FRAGMENT = `
  in vec3 point;
  in vec3 colour;
  uniform uint id;
  out uvec4 shown;
  uint bytes(vec3 value) { uvec3 b = uvec3(value * 255.0 + 0.5); return b.r | b.g << 8 | b.b << 16; }
  void main() {
    vec3 normal = normalize(cross(dFdx(point), dFdy(point)));
    shown = uvec4(id, floatBitsToUint(point.z), bytes(normal * 0.5 + 0.5), bytes(colour));
  }`;

const SCREEN_VERTEX = `
  void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`;

const SCREEN_FRAGMENT = `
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

const SCENE = 1, FIRST_ITEM = 2;
/** Models are drawn this share of their distance nearer, or the fused surface would speckle a good fit. */
const LEAD = 0.003;

function program(gl, ...sources) {
  const made = gl.createProgram();
  [gl.VERTEX_SHADER, gl.FRAGMENT_SHADER].forEach((kind, index) => {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, `#version 300 es\nprecision highp float;\nprecision highp int;\n${sources[index]}`);
    gl.compileShader(shader);
    gl.attachShader(made, shader);
  });
  gl.linkProgram(made);
  if (!gl.getProgramParameter(made, gl.LINK_STATUS)) throw new Error(`WebGL: ${gl.getProgramInfoLog(made)}`);
  const places = {};
  return { made, at: (name) => (places[name] ??= gl.getUniformLocation(made, name)) };
}

export class Renderer {
  #gl; #meshes; #screen; #buffer; #texture; #depth; #size; #uploaded; #items = [];

  /** `solid` draws shaded surfaces, and otherwise outlines. */
  constructor(canvas, solid, onrestored) {
    this.solid = solid;
    this.#gl = canvas.getContext("webgl2", { antialias: false, depth: false });
    if (!this.#gl) throw new Error("Poses are drawn with WebGL 2, which this browser has switched off. Switch it on, or use another browser.");
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => (this.#setUp(), onrestored()));
    this.#setUp();
  }

  #setUp() {
    const gl = this.#gl;
    [this.#meshes, this.#screen] = [program(gl, MESH_VERTEX, MESH_FRAGMENT), program(gl, SCREEN_VERTEX, SCREEN_FRAGMENT)];
    [this.#buffer, this.#texture, this.#depth] = [gl.createFramebuffer(), gl.createTexture(), gl.createRenderbuffer()];
    [this.#size, this.#uploaded] = ["", new WeakMap()];
  }

  /** Browsers allow only a few contexts at a time. */
  close() {
    this.#gl.getExtension("WEBGL_lose_context")?.loseContext();
  }

  /** `camera.K` is in the canvas's pixels. An item is {mesh, T, colour, selected}; `scene` is a bare mesh. */
  draw(camera, items, scene = null) {
    const gl = this.#gl, { width, height } = gl.canvas, { made, at } = this.#meshes;
    this.#items = items;
    this.#bindBuffer(width, height);
    gl.viewport(0, 0, width, height);
    gl.enable(gl.DEPTH_TEST);
    gl.clearBufferuiv(gl.COLOR, 0, [0, 0, 0, 0]);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    gl.useProgram(made);
    gl.uniformMatrix3fv(at("K"), true, camera.K.flat());
    gl.uniform2f(at("size"), width, height);
    const put = (mesh, T, id, tint, lead) => {
      gl.uniformMatrix4fv(at("toCamera"), true, T.flat());
      gl.uniform1ui(at("id"), id);
      gl.uniform4fv(at("tint"), tint);
      gl.uniform1f(at("lead"), lead);
      gl.bindVertexArray(this.#upload(mesh));
      gl.drawElements(gl.TRIANGLES, mesh.faces.length, gl.UNSIGNED_INT, 0);
    };
    items.forEach(({ mesh, T, colour }, index) => {
      const strength = this.solid && mesh.colours.length ? 0.5 : 1;
      put(mesh, times(camera.T, T), FIRST_ITEM + index, [...colour.map((c) => c / 255), strength], LEAD);
    });
    if (scene) put(scene, camera.T, SCENE, [0.8, 0.8, 0.8, scene.colours.length ? 0.1 : 1], 0);
    this.#compose(camera, items.findIndex((item) => item.selected));
  }

  /** What the last drawing shows at a pixel: {item, depth}, without an item for the scene; or null. */
  pick(x, y) {
    const gl = this.#gl, values = new Uint32Array(4);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#buffer);
    gl.readPixels(x, gl.canvas.height - 1 - y, 1, 1, gl.RGBA_INTEGER, gl.UNSIGNED_INT, values);
    return values[0] ? { item: this.#items[values[0] - FIRST_ITEM], depth: new Float32Array(values.buffer)[1] } : null;
  }

  #compose(camera, selected) {
    const gl = this.#gl, { made, at } = this.#screen;
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.DEPTH_TEST);
    gl.bindVertexArray(null);
    gl.useProgram(made);
    gl.uniform1ui(at("selected"), selected < 0 ? 0 : FIRST_ITEM + selected);
    gl.uniform1i(at("reach"), Math.max(Math.round(devicePixelRatio), 1));
    gl.uniform1f(at("focal"), camera.K[0][0]);
    gl.uniform1i(at("solid"), this.solid);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  #bindBuffer(width, height) {
    const gl = this.#gl;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#buffer);
    if (this.#size === `${width} ${height}`) return;
    this.#size = `${width} ${height}`;
    gl.bindTexture(gl.TEXTURE_2D, this.#texture);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, width, height, 0, gl.RGBA_INTEGER, gl.UNSIGNED_INT, null);
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, this.#texture, 0);
    gl.bindRenderbuffer(gl.RENDERBUFFER, this.#depth);
    gl.renderbufferStorage(gl.RENDERBUFFER, gl.DEPTH_COMPONENT24, width, height);
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.RENDERBUFFER, this.#depth);
  }

  #upload(mesh) {
    const gl = this.#gl;
    if (!this.#uploaded.has(mesh)) {
      const array = gl.createVertexArray();
      const send = (target, data) => (gl.bindBuffer(target, gl.createBuffer()), gl.bufferData(target, data, gl.STATIC_DRAW));
      gl.bindVertexArray(array);
      send(gl.ELEMENT_ARRAY_BUFFER, mesh.faces);
      [[mesh.vertices, gl.FLOAT], [mesh.colours, gl.UNSIGNED_BYTE]].forEach(([data, type], place) => {
        if (!data.length) return;
        send(gl.ARRAY_BUFFER, data);
        gl.enableVertexAttribArray(place);
        gl.vertexAttribPointer(place, 3, type, true, 0, 0);
      });
      this.#uploaded.set(mesh, array);
    }
    return this.#uploaded.get(mesh);
  }
}
