// Draws meshes in two passes: what each pixel shows goes into a buffer, from which outlines or surfaces are
// made. Outlines are thus as fine as the screen at any zoom, and the buffer tells what a click has hit.

import { apply, project, times } from "./poses.js";
import { MESH_FRAGMENT, MESH_VERTEX, SCREEN_FRAGMENT, SCREEN_VERTEX } from "./shaders.js";

const PICTURE_UNIT = 1;
const SCENE = 1,
  FIRST_ITEM = 2;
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

/** Left, top, right and bottom of what the items can cover. Without a graphics card, every pixel counts. */
function covered(camera, items, width, height) {
  const corners = items.flatMap(({ mesh, T }) => mesh.corners.map((corner) => project(camera, apply(T, corner))));
  if (corners.some(([, , depth]) => depth <= 0)) return [0, 0, width, height];
  const span = (axis, size) => {
    const places = corners.map((corner) => corner[axis]);
    return [Math.min(...places) - 4, Math.max(...places) + 4].map((end) => Math.max(0, Math.min(end, size)) | 0);
  };
  const [[left, right], [top, bottom]] = [span(0, width), span(1, height)];
  return [left, top, right, bottom];
}

export class Renderer {
  #gl;
  #meshes;
  #screen;
  #buffer;
  #texture;
  #depth;
  #size;
  #uploaded;
  #items = [];

  /** `solid` draws shaded surfaces, and otherwise outlines. */
  constructor(canvas, solid, onrestored) {
    this.solid = solid;
    this.#gl = canvas.getContext("webgl2", { antialias: false, depth: false });
    if (!this.#gl)
      throw new Error(
        "Poses are drawn with WebGL 2, which this browser has switched off. Switch it on, or use another browser.",
      );
    canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
    canvas.addEventListener("webglcontextrestored", () => {
      this.#setUp();
      onrestored();
    });
    this.#setUp();
  }

  #setUp() {
    const gl = this.#gl;
    [this.#meshes, this.#screen] = [
      program(gl, MESH_VERTEX, MESH_FRAGMENT),
      program(gl, SCREEN_VERTEX, SCREEN_FRAGMENT),
    ];
    [this.#buffer, this.#texture, this.#depth] = [gl.createFramebuffer(), gl.createTexture(), gl.createRenderbuffer()];
    [this.#size, this.#uploaded] = ["", new WeakMap()];
  }

  /** Browsers allow only a few contexts at a time. */
  close() {
    this.#gl.getExtension("WEBGL_lose_context")?.loseContext();
  }

  /** `camera.K` is in the canvas's pixels. An item is {mesh, T, colour, selected, showsOwnColours}. */
  draw(camera, items, scene = null) {
    const gl = this.#gl,
      { width, height } = gl.canvas,
      { made, at } = this.#meshes;
    this.#items = items;
    this.#bindBuffer(width, height);
    gl.viewport(0, 0, width, height);
    gl.enable(gl.DEPTH_TEST);
    gl.clearBufferuiv(gl.COLOR, 0, [0, 0, 0, 0]);
    gl.clear(gl.DEPTH_BUFFER_BIT);
    gl.useProgram(made);
    gl.uniformMatrix3fv(at("K"), true, camera.K.flat());
    gl.uniform2f(at("size"), width, height);
    gl.uniform1i(at("picture"), PICTURE_UNIT);
    const put = (mesh, T, id, tint, lead) => {
      gl.uniformMatrix4fv(at("toCamera"), true, T.flat());
      gl.uniform1ui(at("id"), id);
      gl.uniform4fv(at("tint"), tint);
      gl.uniform1f(at("lead"), lead);
      const { array, picture } = this.#upload(mesh);
      gl.uniform1i(at("textured"), Boolean(picture));
      this.#withPictureUnit(() => gl.bindTexture(gl.TEXTURE_2D, picture));
      gl.bindVertexArray(array);
      gl.drawElements(gl.TRIANGLES, mesh.faces.length, gl.UNSIGNED_INT, 0);
    };
    items.forEach(({ mesh, T, colour, showsOwnColours }, index) => {
      const strength = this.solid && (mesh.colours.length || mesh.texture) ? (showsOwnColours ? 0 : 0.25) : 1;
      put(mesh, times(camera.T, T), FIRST_ITEM + index, [...colour.map((c) => c / 255), strength], LEAD);
    });
    if (scene) put(scene, camera.T, SCENE, [0.8, 0.8, 0.8, scene.colours.length ? 0.1 : 1], 0);
    const selected = items.findIndex((item) => item.selected);
    this.#compose(camera, selected, scene ? [0, 0, width, height] : covered(camera, items, width, height));
  }

  /** What the last drawing shows at a pixel: {item, depth}, without an item for the scene; or null. */
  pick(x, y) {
    const gl = this.#gl,
      values = new Uint32Array(4);
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#buffer);
    gl.readPixels(x, gl.canvas.height - 1 - y, 1, 1, gl.RGBA_INTEGER, gl.UNSIGNED_INT, values);
    return values[0] ? { item: this.#items[values[0] - FIRST_ITEM], depth: new Float32Array(values.buffer)[1] } : null;
  }

  #compose(camera, selected, [left, top, right, bottom]) {
    const gl = this.#gl,
      { made, at } = this.#screen;
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.disable(gl.DEPTH_TEST);
    gl.bindVertexArray(null);
    gl.useProgram(made);
    gl.uniform1ui(at("selected"), selected < 0 ? 0 : FIRST_ITEM + selected);
    gl.uniform1i(at("reach"), Math.max(Math.round(devicePixelRatio), 1));
    gl.uniform1f(at("focal"), camera.K[0][0]);
    gl.uniform1i(at("solid"), this.solid);
    gl.clear(gl.COLOR_BUFFER_BIT);
    gl.enable(gl.SCISSOR_TEST);
    gl.scissor(left, gl.canvas.height - bottom, Math.max(right - left, 0), Math.max(bottom - top, 0));
    gl.drawArrays(gl.TRIANGLES, 0, 3);
    gl.disable(gl.SCISSOR_TEST);
  }

  #bindBuffer(width, height) {
    const gl = this.#gl;
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.#buffer);
    if (this.#size === `${width} ${height}`) return;
    this.#size = `${width} ${height}`;
    gl.bindTexture(gl.TEXTURE_2D, this.#texture);
    gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32UI, width, height, 0, gl.RGBA_INTEGER, gl.UNSIGNED_INT, null);
    for (const filter of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER])
      gl.texParameteri(gl.TEXTURE_2D, filter, gl.NEAREST);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, this.#texture, 0);
    gl.bindRenderbuffer(gl.RENDERBUFFER, this.#depth);
    gl.renderbufferStorage(gl.RENDERBUFFER, gl.DEPTH_COMPONENT24, width, height);
    gl.framebufferRenderbuffer(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.RENDERBUFFER, this.#depth);
  }

  /** The first unit keeps the buffer between the two passes. */
  #withPictureUnit(work) {
    const gl = this.#gl;
    gl.activeTexture(gl.TEXTURE0 + PICTURE_UNIT);
    work();
    gl.activeTexture(gl.TEXTURE0);
  }

  #uploadPicture(image) {
    const gl = this.#gl,
      picture = gl.createTexture();
    this.#withPictureUnit(() => {
      gl.bindTexture(gl.TEXTURE_2D, picture);
      gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA, gl.RGBA, gl.UNSIGNED_BYTE, image);
      for (const way of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, way, gl.CLAMP_TO_EDGE);
      gl.generateMipmap(gl.TEXTURE_2D);
    });
    return picture;
  }

  #upload(mesh) {
    const gl = this.#gl;
    if (!this.#uploaded.has(mesh)) {
      const array = gl.createVertexArray();
      const send = (target, data) => {
        gl.bindBuffer(target, gl.createBuffer());
        gl.bufferData(target, data, gl.STATIC_DRAW);
      };
      gl.bindVertexArray(array);
      send(gl.ELEMENT_ARRAY_BUFFER, mesh.faces);
      [
        [mesh.vertices, 3, gl.FLOAT],
        [mesh.colours, 3, gl.UNSIGNED_BYTE],
        [mesh.uv, 2, gl.FLOAT],
      ].forEach(([data, size, type], place) => {
        if (!data?.length) return;
        send(gl.ARRAY_BUFFER, data);
        gl.enableVertexAttribArray(place);
        gl.vertexAttribPointer(place, size, type, true, 0, 0);
      });
      this.#uploaded.set(mesh, {
        array,
        picture: this.solid && mesh.texture ? this.#uploadPicture(mesh.texture) : null,
      });
    }
    return this.#uploaded.get(mesh);
  }
}
