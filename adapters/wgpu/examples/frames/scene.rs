//! A frame in plain wgpu: a compute pass moves particles, and a render pass draws them off screen.

use gpu_guard_wgpu::wgpu::*;

const PARTICLES: u32 = 1 << 14;
const GROUP: u32 = 64;
const FORMAT: TextureFormat = TextureFormat::Rgba8Unorm;

const SHADER: &str = "
@group(0) @binding(0) var<storage, read_write> particles: array<vec2f>;
@group(0) @binding(1) var<uniform> time: f32;

@compute @workgroup_size(64)
fn advance(@builtin(global_invocation_id) id: vec3u) {
    let phase = f32(id.x);
    particles[id.x] = vec2f(sin(phase + time), cos(phase * 1.7 + time));
}

@vertex
fn place(@location(0) at: vec2f) -> @builtin(position) vec4f { return vec4f(at, 0, 1); }

@fragment
fn shade() -> @location(0) vec4f { return vec4f(1); }
";

/// The fastest device that there is.
pub fn open() -> (Device, Queue) {
    let instance = Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&RequestAdapterOptions {
        power_preference: PowerPreference::HighPerformance,
        ..Default::default()
    }));
    let adapter = adapter.expect("a Vulkan driver, such as Mesa's lavapipe");
    pollster::block_on(adapter.request_device(&Default::default())).expect("a device")
}

pub fn buffer(label: &str, size: u64, usage: BufferUsages) -> BufferDescriptor<'_> {
    BufferDescriptor {
        label: Some(label),
        size,
        usage,
        mapped_at_creation: false,
    }
}

/// A square texture to draw on, of four bytes a pixel.
pub fn target(side: u32) -> TextureDescriptor<'static> {
    TextureDescriptor {
        label: Some("target"),
        size: Extent3d {
            width: side,
            height: side,
            depth_or_array_layers: 1,
        },
        mip_level_count: 1,
        sample_count: 1,
        dimension: TextureDimension::D2,
        format: FORMAT,
        usage: TextureUsages::RENDER_ATTACHMENT | TextureUsages::COPY_DST,
        view_formats: &[],
        #[cfg(not(feature = "_measured"))]
        texture_binding_view_dimension: None,
    }
}

pub struct Scene {
    device: Device,
    queue: Queue,
    particles: Buffer,
    time: Buffer,
    bindings: BindGroup,
    advance: ComputePipeline,
    draw: RenderPipeline,
}

impl Scene {
    pub fn new(device: &Device, queue: &Queue) -> Self {
        let module = &device.create_shader_module(ShaderModuleDescriptor {
            label: None,
            source: ShaderSource::Wgsl(SHADER.into()),
        });
        let advance = device.create_compute_pipeline(&ComputePipelineDescriptor {
            label: None,
            layout: None,
            module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let draw = device.create_render_pipeline(&RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[VertexBufferLayout {
                    array_stride: 8,
                    step_mode: VertexStepMode::Vertex,
                    attributes: &vertex_attr_array![0 => Float32x2],
                }
                .into()],
            },
            fragment: Some(FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(FORMAT.into())],
            }),
            primitive: PrimitiveState {
                topology: PrimitiveTopology::PointList,
                ..Default::default()
            },
            depth_stencil: None,
            multisample: Default::default(),
            #[cfg(feature = "wgpu-27")]
            multiview: None,
            #[cfg(not(feature = "wgpu-27"))]
            multiview_mask: None,
            cache: None,
        });
        let usage = BufferUsages::STORAGE | BufferUsages::VERTEX;
        let particles = device.create_buffer(&buffer("particles", (PARTICLES * 8).into(), usage));
        let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
        let time = device.create_buffer(&buffer("time", 4, usage));
        let bindings = device.create_bind_group(&BindGroupDescriptor {
            label: None,
            layout: &advance.get_bind_group_layout(0),
            entries: &[(0, &particles), (1, &time)].map(|(binding, buffer)| BindGroupEntry {
                binding,
                resource: buffer.as_entire_binding(),
            }),
        });
        Self {
            device: device.clone(),
            queue: queue.clone(),
            particles,
            time,
            bindings,
            advance,
            draw,
        }
    }

    /// Draws a frame, with a call for each group of particles, and waits for it.
    pub fn frame(&self, number: u64, target: &Texture) {
        let queue = &self.queue;
        queue.write_buffer(&self.time, 0, &(number as f32 / 60.).to_ne_bytes());
        let mut encoder = self.device.create_command_encoder(&Default::default());

        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&self.advance);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(PARTICLES / GROUP, 1, 1);
        drop(pass);

        let mut pass = encoder.begin_render_pass(&RenderPassDescriptor {
            color_attachments: &[Some(RenderPassColorAttachment {
                view: &target.create_view(&Default::default()),
                depth_slice: None,
                resolve_target: None,
                ops: Operations::default(),
            })],
            ..Default::default()
        });
        pass.set_pipeline(&self.draw);
        pass.set_vertex_buffer(0, self.particles.slice(..));
        for first in (0..PARTICLES).step_by(GROUP as usize) {
            pass.draw(first..first + GROUP, 0..1);
        }
        drop(pass);

        queue.submit([encoder.finish()]);
        let finished = self.device.poll(PollType::wait_indefinitely());
        finished.expect("a finished frame");
    }
}
