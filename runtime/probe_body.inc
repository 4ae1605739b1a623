R"ptx(// Written by kgen.

	// .globl	probe__main
.extern .shared .align 1024 .b8 shared[];

.visible .entry probe__main(
	.param .u64 probe__main_param_0_cells
)
.maxntid 64, 1, 1
{
	.reg .b32 	%r<11>;
	.reg .b64 	%rd<2>;

	ld.param.b64 	%rd1, [probe__main_param_0_cells];
	mov.u32 	%r1, %tid.x;
	ld.global.b32 	%r2, [%rd1];
	add.s32 	%r3, %r2, %r1;
	shl.b32 	%r4, %r1, 2;
	mov.b32 	%r5, shared;
	add.s32 	%r6, %r5, %r4;
	st.shared.b32 	[%r6], %r3;
	// begin inline asm
	bar.sync 0;
	// end inline asm
	sub.s32 	%r7, %r5, %r4;
	ld.shared.b32 	%r8, [%r7+252];
	mul.lo.s32 	%r9, %r8, %r1;
	atom.global.add.u32 	%r10, [%rd1+4], %r9;
	ret;

}
)ptx"
